import struct
import sys

import gguf
import numpy as np
import pytest

import needs
import skainet
import tiny
from formats import samples
from skainet.architectures.conversion import column_orders
from skainet.architectures.mixtures import MIXTURES
from skainet.backends import Registry
from skainet.backends.packing import Packer
from skainet.formats import open_checkpoint
from skainet.quantization.budget import cheapest_within
from skainet.quantization.sensitivity import near_median
from skainet.quantization.statistics import Statistics
from skainet.tensors import PackedTensor, encoding_named
from tiny import heads, idefics3

WIDTH, IDS = 256, [1, *range(259, 265), *range(40, 96)]


def wide_weights():
    """A llama with rows of 256, in which a few columns meet far larger activations."""
    rng = np.random.default_rng(0)
    weights = {}
    for name, values in samples.WEIGHTS.items():
        if values.ndim == 1:
            weights[name] = np.where(rng.random(WIDTH) < 0.04, 4, 0.5).astype(np.float32)
        else:
            rows = WIDTH if name.startswith("blk.") else len(values)
            weights[name] = rng.standard_normal((rows, WIDTH), np.float32) / 16
    return weights


def write_wide(path, weights):
    sizes = {"embedding_length": WIDTH, "feed_forward_length": WIDTH}
    heads = {"attention.head_count": 4, "attention.head_count_kv": 4, "context_length": 64}
    keys = {f"llama.{key}": value for key, value in (sizes | heads).items()}
    kept = {key: value for key, value in samples.METADATA.items() if "rope.dim" not in key}
    return samples.write_gguf(path, kept | keys, weights)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_wide(tmp_path_factory.mktemp("wide") / "wide.gguf", wide_weights())


@pytest.fixture(scope="module")
def calibrated(wide):
    return skainet.convert(wide, wide.with_name("calibrated.gguf"), quantize="Q4_K_M")


def logits(path, **options):
    with skainet.load(path, context=64, **options) as model:
        return model.logits(IDS)


def error(path, source):
    expected = logits(source)
    return np.linalg.norm(logits(path) - expected) / np.linalg.norm(expected)


def encodings(path):
    return {name: tensor.encoding.name for name, tensor in open_checkpoint(path).tensors.items()}


@pytest.mark.parametrize("name", [name for name in MIXTURES if "K" in name or "IQ" in name])
def test_llama_cpp_runs_each_mixture_and_its_own_is_no_smaller(wide, tmp_path, name):
    llama_cpp = needs.module("llama_cpp")
    out = skainet.convert(wide, tmp_path / "out.gguf", quantize=name.lower(), calibration=False)
    assert encodings(out)["blk.0.ffn_up.weight"] == MIXTURES[name].base
    file_type = gguf.LlamaFileType[f"MOSTLY_{name}"]
    assert open_checkpoint(out).config["general.file_type"] == file_type
    peer = llama_cpp.Llama(
        str(out), n_ctx=64, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )
    peer.eval(IDS)
    ours = logits(out)
    assert np.linalg.norm(peer.scores[: len(IDS)] - ours) < 0.08 * np.linalg.norm(ours)
    np.testing.assert_array_equal(logits(wide, quantize=name), ours)
    if name != "Q2_K_S":  # which llama.cpp makes only with an importance matrix
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype, options.nthread = file_type, 1
        assert not llama_cpp.llama_model_quantize(bytes(wide), bytes(tmp_path / "theirs"), options)
        assert out.stat().st_size <= (tmp_path / "theirs").stat().st_size


def test_rows_that_are_no_multiple_of_256_get_small_blocks(tmp_path):
    source = samples.write_gguf(tmp_path / "m.gguf")
    for name, expected in {"Q4_K_S": "Q5_0", "Q3_K_S": "IQ4_NL", "Q4_1": "Q4_1"}.items():
        found = encodings(skainet.convert(source, tmp_path / "out.gguf", quantize=name))
        assert (found["blk.0.ffn_up.weight"], found["output.weight"]) == (expected, "Q8_0")


def test_calibration_lowers_the_error_in_the_same_bytes(wide, calibrated, tmp_path):
    (text := tmp_path / "text.txt").write_text("Some words, in 9 orders.\r\n" * 30, "utf-8-sig")
    plain = skainet.convert(wide, tmp_path / "a.gguf", quantize="Q4_K_M", calibration=False)
    on_text = skainet.convert(wide, tmp_path / "b.gguf", quantize="Q4_K_M", calibration=text)
    assert plain.stat().st_size == calibrated.stat().st_size == on_text.stat().st_size
    assert error(calibrated, wide) < 0.8 * error(plain, wide)
    assert error(on_text, wide) < 0.9 * error(plain, wide)


def test_the_bytes_are_the_same_at_any_thread_count(wide, tmp_path, monkeypatch):
    files = []
    for threads in ("1", "3"):
        monkeypatch.setenv("SKAINET_THREADS", threads)
        files.append(skainet.convert(wide, tmp_path / "out.gguf", size="600k").read_bytes())
    assert files[0] == files[1]


def test_a_calibrated_file_is_replaced_only_by_its_own_model(calibrated, wide, tmp_path):
    (out := tmp_path / "out.gguf").write_bytes(calibrated.read_bytes())
    weights = wide_weights()
    weights["blk.1.attn_v.weight"] *= 1.002
    with pytest.raises(skainet.ArgumentError, match="--force"):
        skainet.convert(write_wide(tmp_path / "tuned.gguf", weights), out, quantize="Q8_0")
    skainet.convert(wide, out, quantize="Q8_0")


def test_a_file_of_plain_rounding_is_still_known_as_a_conversion(tmp_path):
    source = samples.write_gguf(tmp_path / "m.gguf")
    out = skainet.convert(source, tmp_path / "out.gguf", quantize="Q4_0", calibration=False)
    for tensor in gguf.GGUFReader(out, "r+").tensors:
        tensor.data[:] = gguf.quantize(samples.WEIGHTS[tensor.name], tensor.tensor_type)
    skainet.convert(source, out, quantize="Q8_0")


def squares_after_norms():
    """What the matrices that follow a norm meet, near enough."""
    weights = wide_weights()
    norms = {
        "attn_q": "attn",
        "attn_k": "attn",
        "attn_v": "attn",
        "ffn_up": "ffn",
        "ffn_gate": "ffn",
    }
    return {
        f"blk.{layer}.{role}.weight": 1000 * weights[f"blk.{layer}.{norm}_norm.weight"] ** 2
        for layer in range(2)
        for role, norm in norms.items()
    }


def test_both_formats_of_an_imatrix_give_one_file(wide, tmp_path):
    squares = squares_after_norms()
    newer = samples.write_imatrix(tmp_path / "i.gguf", squares)
    older = samples.write_older_imatrix(tmp_path / "imatrix.dat", squares)
    a, b, plain = (
        skainet.convert(wide, tmp_path / f"{index}.gguf", quantize="Q4_K", calibration=given)
        for index, given in enumerate([newer, older, False])
    )
    assert a.read_bytes() == b.read_bytes()
    for name in ("blk.0.attn_q.weight", "blk.1.ffn_up.weight"):
        misses = (
            open_checkpoint(each).tensors[name].decode() - wide_weights()[name]
            for each in (a, plain)
        )
        weighted, unweighted = ((np.square(each) @ squares[name]).sum() for each in misses)
        assert weighted < 0.7 * unweighted


def test_bad_calibrations_are_refused(wide, tmp_path):
    (tmp_path / "blank.txt").write_text(" \n")
    (tmp_path / "cut.dat").write_bytes(struct.pack("<ii", 3, 50) + b"blk")
    narrow = {"blk.0.attn_q.weight": np.ones(64, np.float32)}
    unsound = {"output.weight": np.full(WIDTH, np.nan, np.float32)}
    (tmp_path / "wide.txt").write_text("Saved by Notepad.", "utf-16")
    causes = {
        tmp_path / "wide.txt": "save the calibration text as UTF-8",
        tmp_path / "absent.txt": "does not exist",
        tmp_path / "blank.txt": "no text",
        tmp_path / "cut.dat": "whole importance matrix",
        wide: "no importance matrix",
        samples.write_imatrix(tmp_path / "narrow.gguf", narrow): "another model.*attn_q",
        samples.write_imatrix(tmp_path / "nan.gguf", unsound): "sums of 'output.weight' are neg",
        7: "must be a text file",
    }
    for given, cause in causes.items():
        with pytest.raises(skainet.SkainetError, match=cause):
            skainet.convert(wide, tmp_path / "out.gguf", quantize="Q4_0", calibration=given)
    assert not (tmp_path / "out.gguf").exists()


def test_a_size_is_filled_and_spent_where_it_matters(tmp_path):
    weights = wide_weights()
    for layer in range(2):
        weights[f"blk.{layer}.attn_output.weight"] /= 100
    source = write_wide(tmp_path / "m.gguf", weights)
    usual = skainet.convert(source, tmp_path / "usual.gguf", quantize="Q4_K_S")
    out = skainet.convert(source, tmp_path / "out.gguf", size=usual.stat().st_size)
    assert 0.98 < out.stat().st_size / usual.stat().st_size <= 1
    assert {encodings(out)[f"blk.1.attn_{role}.weight"] for role in "qkv"} == {"Q2_K"}
    assert error(out, source) < 0.5 * error(usual, source)


def test_the_least_size_is_named_and_can_be_had(wide, tmp_path):
    with pytest.raises(skainet.ArgumentError, match="least size is") as refusal:
        skainet.convert(wide, tmp_path / "out.gguf", size="10k")
    least = int(str(refusal.value).split()[-3].replace(",", ""))
    out = skainet.convert(wide, tmp_path / "out.gguf", size=least, calibration=False)
    assert out.stat().st_size == least


def test_the_least_size_can_be_typed_as_the_refusal_writes_it(tmp_path):
    source, out = tiny.model("llama", "hf"), tmp_path / "out.gguf"
    with pytest.raises(skainet.ArgumentError) as refusal:
        skainet.convert(source, out, size="10k")
    exact, rounded = str(refusal.value).split("least size is ")[1].removesuffix(").").split(" (")
    for size in (exact, rounded):
        skainet.convert(source, out, size=size, calibration=False)
    with pytest.raises(skainet.ArgumentError, match="not a size"):
        skainet.convert(source, out, size="1,100G")


def test_a_text_of_one_token_is_still_better_than_no_calibration(tmp_path):
    source = tiny.model("qwen3", "hf")
    (text := tmp_path / "text.txt").write_text("a")
    short, plain = (
        skainet.convert(source, tmp_path / f"{index}.gguf", size="260k", calibration=given)
        for index, given in enumerate([text, False])
    )
    assert error(short, source) < error(plain, source)


def test_bytes_go_to_the_change_that_gains_most():
    matrix = PackedTensor.from_array(np.zeros((16, 32)))
    small, large = encoding_named("Q4_0"), encoding_named("Q8_0")
    costs = {"a": {small: 2.0, large: 1.0}, "b": {large: 0.0, small: 5.0}}
    chosen = cheapest_within(16 * (18 + 34), {"a": matrix, "b": matrix}, costs)
    assert chosen == {"a": small, "b": large}


def test_an_expert_that_is_seldom_reached_leans_on_the_others():
    usual = np.linspace(1, 9, 32, dtype=np.float32)
    squares = np.array([5000 * usual, 0 * usual, usual[::-1]])
    often, never, once = Statistics(squares, np.array([5000, 0, 1], np.float32)).weightings(None)
    np.testing.assert_allclose(never.importance, often.importance, rtol=0.01)
    np.testing.assert_allclose(once.importance, often.importance, rtol=0.3)


@pytest.mark.parametrize("name", ["qwen35-moe", "gemma4", "lfm2"])
def test_experts_and_recurrent_layers_are_calibrated_and_probed(tmp_path, name):
    source = tiny.model(name, "hf")
    plain = skainet.convert(source, tmp_path / "plain.gguf", quantize="Q4_0", calibration=False)
    out = skainet.convert(source, tmp_path / "out.gguf", size=plain.stat().st_size)
    assert error(out, source) < error(plain, source)


def test_columns_that_gguf_reorders_are_followed(tmp_path):
    source = open_checkpoint(tiny.model("qwen35", "hf"))
    order = column_orders(source)
    assert order("blk.0.ffn_up.weight") is order("blk.0.attn_qkv.weight") is None
    converted = open_checkpoint(skainet.convert(source.path, tmp_path / "out.gguf"))
    original = next(t for name, t in source.tensors.items() if ".0.linear_attn.out_proj" in name)
    expected = original.decode()[:, order("blk.0.ssm_out.weight")]
    np.testing.assert_array_equal(converted.tensors["blk.0.ssm_out.weight"].decode(), expected)


def test_an_encoder_is_calibrated_on_built_in_text(tmp_path):
    source, texts = "sentence-transformers/all-MiniLM-L6-v2", ["A dog barks.", "Rates rose in May."]

    def embedded(path):
        with skainet.load(path) as model:
            return model.embed(texts)

    plain, own = (
        embedded(skainet.convert(source, tmp_path / "o.gguf", quantize="Q4_0", calibration=given))
        for given in (False, None)
    )
    expected = embedded(source)
    assert np.linalg.norm(own - expected) < 0.9 * np.linalg.norm(plain - expected)


def test_a_quantised_source_can_be_made_smaller(wide, tmp_path):
    source = skainet.convert(wide, tmp_path / "q4.gguf", quantize="Q4_0", calibration=False)
    size = int(0.85 * source.stat().st_size)
    assert 0.97 * size < skainet.convert(source, tmp_path / "out.gguf", size=size).stat().st_size


def test_without_native_the_reference_calibrates_and_warns(tmp_path, monkeypatch):
    source = samples.write_gguf(tmp_path / "m.gguf")
    expected = error(skainet.convert(source, tmp_path / "a.gguf", quantize="Q4_0"), source)
    with monkeypatch.context() as patch, pytest.warns(skainet.SlowBackendWarning) as warnings:
        others = [each for each in skainet.registry().available() if each.name != "native"]
        patch.setattr(sys.modules["skainet.backends.registry"], "_installed", Registry(others))
        out = skainet.convert(source, tmp_path / "b.gguf", quantize="Q4_0")
    assert any("Quantising" in str(each.message) for each in warnings)
    assert error(out, source) == pytest.approx(expected, rel=0.3)


def test_the_first_tokens_products_are_kept_most_exactly():
    rng, packer, q4_0 = np.random.default_rng(0), Packer(), encoding_named("Q4_0")
    x, weights = rng.standard_normal((2, 2000, 256), np.float32)
    moments = np.zeros((1, 256 * 257 // 2), np.float32)
    packer.quantizer.add_moments(x, moments)
    weightings = Statistics.of_moments(moments, 256, len(x), x[0]).weightings(packer.quantizer)
    data, _ = packer.encode(PackedTensor.from_array(weights[:64]), q4_0, weightings)
    errors = np.linalg.norm(x @ (q4_0.decode(data) - weights[:64]).T, axis=1)
    assert errors[0] < 0.15 * np.median(errors)


def test_q4_0_moves_bytes_from_the_output_to_the_values():
    shapes = {"token_embd": 1024, **{f"blk.{layer}.attn_v": 128 for layer in range(4)}}
    matrices = {
        f"{name}.weight": PackedTensor.from_array(np.zeros((rows, 256)))
        for name, rows in shapes.items()
    }
    chosen = [each.name for each in MIXTURES["Q4_0"].encodings(matrices).values()]
    assert chosen == ["Q5_K", "Q8_0", "Q5_0", "Q5_0", "Q5_0"]  # 34 KiB freed; 4 x 4, and 12 more


def test_a_cost_far_from_its_groups_is_not_believed():
    q2_k = encoding_named("Q2_K")
    costs = {"sink": {q2_k: 0.001}, "a": {q2_k: 3.0}, "b": {q2_k: 3.3}}
    assert near_median(costs) == costs | {"sink": {q2_k: 2.0}}


@pytest.mark.parametrize(("columns", "expected"), [(256, "Q6_K Q4_K"), (96, "Q5_1 Q5_1")])
def test_q4_k_m_trims_only_an_output_that_would_take_8_bits(columns, expected):
    matrix = PackedTensor.from_array(np.zeros((64, columns)))
    chosen = MIXTURES["Q4_K_M"].encodings({"output.weight": matrix, "blk.0.ffn_up.weight": matrix})
    assert [each.name for each in chosen.values()] == expected.split()


@pytest.mark.parametrize("kind", ["mmproj", "mtp"])
def test_a_size_counts_the_file_beside_the_model(tmp_path, kind):
    source = idefics3.model()[0] if kind == "mmproj" else heads.split("assistant") / "model.gguf"
    with pytest.raises(skainet.ArgumentError, match="least size is") as refusal:
        skainet.convert(source, tmp_path / "m.gguf", size="10k")
    assert not list(tmp_path.iterdir())
    least = int(str(refusal.value).split()[-3].replace(",", ""))
    skainet.convert(source, tmp_path / "m.gguf", size=least, calibration=False)
    sizes = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert sizes.keys() == {"m.gguf", f"{kind}-m.gguf"}
    assert sum(sizes.values()) == least


def test_the_size_that_plan_suggests_has_room_for_a_tower(tmp_path):
    source = idefics3.model()[0]
    whole = skainet.plan(source)
    budget = whole.text_bytes - whole.weight_bytes * 3 // 4
    size = skainet.plan(source, budget=budget).convert_size
    out = skainet.convert(source, tmp_path / "m.gguf", size=size, calibration=False)
    plan = skainet.plan(out, budget=budget)
    assert plan.fits
    assert plan.weight_bytes > 0.85 * whole.weight_bytes / 4


@pytest.mark.parametrize(("square", "count"), [(1, 1e-42), (1e-42, 1e3), (np.nan, 1), (1, 0)])
def test_sums_that_give_no_mean_are_not_used(square, count):
    squares, counts = np.full((1, 32), square, np.float32), np.float32([count])
    assert not Statistics(squares, counts).is_usable
