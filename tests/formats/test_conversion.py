import signal
import subprocess
import sys
import tracemalloc

import gguf
import numpy as np
import pytest

import needs
import skainet
import tiny
from formats import samples
from skainet.backends.packing import Packer
from skainet.formats import open_checkpoint, open_vocabulary
from skainet.tensors import encoding_named
from tiny import idefics3

ENCODINGS = ["F32", "F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0"]


@pytest.fixture
def source(tmp_path):
    return samples.write_folder(tmp_path / "source")


def in_llama_cpp(path, **options):
    llama = needs.module("llama_cpp").Llama
    return llama(str(path), n_ctx=64, n_threads=1, n_threads_batch=1, verbose=False, **options)


def logits_of_llama_cpp(path, ids):
    model = in_llama_cpp(path, logits_all=True)
    model.eval(ids)
    return model.scores[: len(ids)].copy()


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("quantize", [None, "F32", "F16", "BF16", "Q8_0"])
@pytest.mark.parametrize("kind", samples.KINDS)
def test_matrices_are_encoded_and_vectors_are_kept(tmp_path, kind, quantize):
    source, _ = samples.write_sample(kind, tmp_path)
    out = skainet.convert(source, tmp_path / "out.gguf", quantize=quantize)
    tensors = gguf.GGUFReader(out).tensors
    assert {tensor.name for tensor in tensors} == set(samples.WEIGHTS)
    for tensor in tensors:
        values = samples.WEIGHTS[tensor.name]
        encoding = gguf.GGMLQuantizationType[quantize if quantize and values.ndim > 1 else "F32"]
        assert tensor.tensor_type == encoding
        assert tensor.data.tobytes() == gguf.quantize(values, encoding).tobytes()
    assert list(open_vocabulary(out).tokens) == samples.TOKENS


@pytest.mark.parametrize("name", tiny.MODELS)
def test_llama_cpp_gives_the_logits_of_transformers(tmp_path, name):
    folder = tiny.model(name)
    expected = np.load(folder / "expected.npz")
    out = skainet.convert(folder / "hf", tmp_path / "out.gguf")
    logits = logits_of_llama_cpp(out, expected["ids"].tolist())
    assert relative_error(logits, expected["logits"]) < 0.01


@pytest.mark.parametrize("quantize", ENCODINGS)
def test_llama_cpp_runs_each_encoding_as_we_do(tmp_path, quantize):
    source, ids = samples.write_llama2c(tmp_path / "m.bin"), [1, 264, 260, 7]
    out = skainet.convert(source, tmp_path / "out.gguf", quantize=quantize)
    with skainet.load(out, backend="scalar") as model:  # llama.cpp also rounds the activations
        assert relative_error(logits_of_llama_cpp(out, ids), model.logits(ids)) < 0.04


def test_llama_cpp_chats_with_the_real_model(tmp_path):
    needs.module("llama_cpp")  # before the conversion, which takes seconds
    model = in_llama_cpp(skainet.convert(needs.REAL_MODEL, tmp_path / "out.gguf", quantize="Q8_0"))
    question = [{"role": "user", "content": "What is the capital of France?"}]
    answer = model.create_chat_completion(question, max_tokens=12, temperature=0)["choices"][0]
    assert "Paris" in answer["message"]["content"]


def test_a_gguf_keeps_its_keys_and_their_types_but_not_its_layout(tmp_path):
    extra = {"general.alignment": 64, "own.key": (7, gguf.GGUFValueType.INT64), "own.name": "x"}
    source = samples.write_gguf(tmp_path / "m.gguf", samples.METADATA | extra)
    out = skainet.convert(source, tmp_path / "out.gguf", quantize="q8_0")
    fields = gguf.GGUFReader(out).fields
    assert fields["own.key"].types == [gguf.GGUFValueType.INT64]
    assert fields["own.name"].contents() == "x"
    assert fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q8_0
    assert "general.alignment" not in fields


def test_shards_are_joined(tmp_path):
    shard = samples.write_split_gguf(tmp_path / "m.gguf")[1]
    whole = samples.write_gguf(tmp_path / "whole.gguf")
    assert skainet.convert(shard, tmp_path / "out.gguf").read_bytes() == whole.read_bytes()


def test_sampling_defaults_are_carried_over(source, tmp_path):
    samples.write_json(source / "generation_config.json", {"temperature": 0.5, "top_k": 20})
    config = open_checkpoint(skainet.convert(source, tmp_path / "out.gguf")).config
    assert (config["general.sampling.temp"], config["general.sampling.top_k"]) == (0.5, 20)


def test_written_tensors_are_not_held(tmp_path):
    n_layers, hidden = 32, 4096
    shapes = {"ffn_gate": (hidden, 32), "ffn_up": (hidden, 32), "ffn_down": (32, hidden)}
    weights = dict(samples.WEIGHTS)
    for layer in range(n_layers):
        for role, (_, shape) in samples.LAYER.items():
            weights[f"blk.{layer}.{role}.weight"] = np.ones(shapes.get(role, shape), np.float16)
    sizes = {"llama.block_count": n_layers, "llama.feed_forward_length": hidden}
    source = samples.write_gguf(tmp_path / "m.gguf", samples.METADATA | sizes, weights)
    skainet.convert(source, tmp_path / "warm.gguf")
    tracemalloc.start()
    try:
        out = skainet.convert(source, tmp_path / "out.gguf", quantize="F32")
        assert tracemalloc.get_traced_memory()[1] < out.stat().st_size / 8
    finally:
        tracemalloc.stop()


def test_only_a_terminal_is_shown_progress(source, tmp_path, monkeypatch, capfd):
    skainet.convert(source, tmp_path / "out.gguf")
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(sys, "stderr", samples.Terminal())
    skainet.convert(source, tmp_path / "shown.gguf")
    assert "100%" in sys.stderr.getvalue()


@pytest.mark.parametrize("room", [1000, 50_000])
def test_a_full_disk_leaves_the_older_file(source, tmp_path, room):
    resource = pytest.importorskip("resource")
    out = tmp_path / "out.gguf"
    out.write_bytes(b"older")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(skainet.SourceError, match="disk is full"):
            skainet.convert(source, out, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert out.read_bytes() == b"older"
    assert set(tmp_path.iterdir()) == {source, out}


def test_an_interruption_leaves_nothing(source, tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(Packer, "encode", interrupt)
    with pytest.raises(KeyboardInterrupt):
        skainet.convert(source, tmp_path / "out.gguf", quantize="Q8_0")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM cannot be caught")
@pytest.mark.parametrize("has_tower", [False, True])
def test_sigterm_leaves_nothing(source, tmp_path, has_tower):
    model = idefics3.model()[0] if has_tower else source
    program = (
        "import signal, skainet, skainet.backends.packing as packing, sys\n"
        "packing.Packer.encode = lambda *_, **__: signal.raise_signal(signal.SIGTERM)\n"
        "skainet.convert(*sys.argv[1:], quantize='Q8_0')"
    )
    command = [sys.executable, "-c", program, model, tmp_path / "out.gguf"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == [source]


def test_another_model_is_replaced_only_on_request(source, tmp_path):
    tuned = {"blk.1.attn_v.weight": samples.WEIGHTS["blk.1.attn_v.weight"] * 1.001}
    other = samples.write_gguf(tmp_path / "other.gguf", weights=samples.WEIGHTS | tuned)
    before = other.read_bytes()
    with pytest.raises(skainet.ArgumentError, match="--force"):
        skainet.convert(source, other, quantize="Q8_0")
    assert other.read_bytes() == before
    skainet.convert(source, other, quantize="Q8_0", overwrite=True)
    assert open_checkpoint(other).tensors["output.weight"].encoding.name == "Q8_0"
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_an_earlier_conversion_is_replaced_unless_it_is_better_than_the_source(source, tmp_path):
    out = tmp_path / "out.gguf"
    for quantize in ("Q4_0", "Q4_0", "BF16", "Q8_0", "F16", "F32"):
        skainet.convert(source, out, quantize=quantize)
        assert open_checkpoint(out).tensors["blk.0.ffn_up.weight"].encoding.name == quantize
    small = skainet.convert(out, tmp_path / "small.gguf", quantize="Q4_0")
    with pytest.raises(skainet.ArgumentError, match="--force"):
        skainet.convert(small, out)


def test_no_file_of_the_source_is_replaced(source, tmp_path):
    shards = samples.write_split_gguf(tmp_path / "m.gguf")
    (tmp_path / "link.gguf").hardlink_to(shards[1])
    targets = [(shards[0], out) for out in (*shards, tmp_path / "link.gguf")]
    for model, out in [*targets, *((source, out) for out in source.iterdir())]:
        before = out.read_bytes()
        with pytest.raises(skainet.ArgumentError, match=r"is the source|will not be replaced"):
            skainet.convert(model, out, quantize="Q8_0", overwrite=True)
        assert out.read_bytes() == before


@pytest.mark.parametrize(
    ("out", "quantize", "cause"),
    [
        ("out.gguf", "Q4_K_XL", "choose one of .*Q8_0"),
        ("absent/out.gguf", None, "folder does not exist"),
        ("source", None, "not a .gguf file"),
    ],
)
def test_bad_arguments(source, tmp_path, out, quantize, cause):
    with pytest.raises(skainet.SkainetError, match=cause):
        skainet.convert(source, tmp_path / out, quantize=quantize)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("quantize", ["F16", "Q8_0", "Q4_1"])
def test_a_large_matrix_is_encoded_in_slices_as_it_would_be_whole(quantize):
    values = np.random.default_rng(0).standard_normal((2999, 352), np.float32)
    whole = gguf.quantize(values, gguf.GGMLQuantizationType[quantize])
    encoded = skainet.PackedTensor.from_array(values).encoded(encoding_named(quantize))
    assert encoded.data.tobytes() == whole.tobytes()


@pytest.mark.filterwarnings("error")
def test_weights_that_are_not_finite_are_not_quantised(tmp_path):
    output = samples.WEIGHTS["output.weight"].copy()
    output[3, 5] = np.nan
    weights = samples.WEIGHTS | {"output.weight": output}
    source = samples.write_gguf(tmp_path / "m.gguf", weights=weights)
    with pytest.raises(skainet.ModelFileError, match=r"output\.weight has values that are not fin"):
        skainet.convert(source, tmp_path / "out.gguf", quantize="Q8_0")
    assert list(tmp_path.iterdir()) == [source]
