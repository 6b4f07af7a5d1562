"""Files with runs of zeros: interrupted downloads are refused, and sound models are not."""

import random

import numpy as np
import pytest

import skainet
from formats import samples
from skainet.formats import holes, open_checkpoint


@pytest.mark.parametrize("kind", samples.KINDS)
@pytest.mark.parametrize("n_zeros", [5_000, 20_032, 100_000])
def test_an_interrupted_download_is_planned_but_not_loaded(kind, n_zeros, tmp_path):
    source, file = samples.write_sample(kind, tmp_path)
    file.write_bytes(file.read_bytes()[:-n_zeros] + bytes(n_zeros))
    assert skainet.plan(source).fits
    with pytest.raises(skainet.ModelFileError, match="has zeros where"):
        skainet.load(source)
    with pytest.raises(skainet.ModelFileError, match="has zeros where"):
        skainet.convert(source, tmp_path / "out.gguf")


@pytest.mark.parametrize("zeros", [np.s_[:], np.s_[100:], np.s_[:, 1:], np.s_[1:]])
def test_zeros_that_are_meant_load(zeros, tmp_path):
    output = samples.WEIGHTS["output.weight"].copy()
    output[zeros] = 0
    weights = samples.WEIGHTS | {"output.weight": output}
    with skainet.load(samples.write_gguf(tmp_path / "m.gguf", weights=weights)) as model:
        assert np.isfinite(model.logits([1, 5])).all()


@pytest.mark.parametrize("kind", samples.KINDS)
def test_a_hole_anywhere_is_refused(kind, tmp_path):
    source, file = samples.write_sample(kind, tmp_path)
    whole, rng = file.read_bytes(), random.Random(0)
    for _ in range(20):
        start, length = rng.randrange(10_000, len(whole) - 20_000), rng.randrange(5000, 20_000)
        file.write_bytes(whole[:start] + bytes(length) + whole[start + length :])
        with pytest.raises(skainet.ModelFileError, match="has zeros where"):
            skainet.load(source)


def test_a_blank_norm_is_refused_by_name(tmp_path):
    weights = samples.WEIGHTS | {"blk.1.ffn_norm.weight": np.zeros(samples.DIM, np.float32)}
    with pytest.raises(skainet.ModelFileError, match=r"blk\.1\.ffn_norm\.weight"):
        skainet.load(samples.write_gguf(tmp_path / "m.gguf", weights=weights))


def write_gemma_with_blank_norms(folder):
    weights = samples.hf_weights()
    norms = [name for name in weights if "norm" in name] + [
        f"model.layers.{layer}.{place}_feedforward_layernorm.weight"
        for layer in range(samples.LAYERS)
        for place in ("pre", "post")
    ]
    samples.write_folder(
        folder, weights | {name: np.zeros(samples.DIM, np.float32) for name in norms}
    )
    gemma = {"model_type": "gemma2", "head_dim": samples.HEAD, "tie_word_embeddings": False}
    samples.write_json(folder / "config.json", samples.CONFIG | gemma)


@pytest.mark.parametrize("n_rows_left", [0, 3])
def test_an_end_of_whole_rows_and_a_norm_is_refused(n_rows_left, tmp_path):
    write_gemma_with_blank_norms(tmp_path)
    last = max(matrices_of(tmp_path), key=lambda matrix: matrix.start)
    blank(tmp_path / "model.safetensors", last.start + n_rows_left * samples.DIM * 4)
    with pytest.raises(skainet.ModelFileError, match=last.name):
        skainet.load(tmp_path)


def test_norms_that_are_offsets_from_one_may_be_blank(tmp_path):
    write_gemma_with_blank_norms(tmp_path)
    with skainet.load(skainet.convert(tmp_path, tmp_path / "m.gguf")) as converted:
        expected = converted.logits([1, 5])
    with skainet.load(tmp_path) as model:
        assert expected.any()
        np.testing.assert_allclose(model.logits([1, 5]), expected, atol=1e-4)


@pytest.mark.parametrize("quantize", [None, "F16", "Q8_0", "Q4_0"])
def test_unused_rows_of_an_embedding_load(quantize, tmp_path):
    table = samples.WEIGHTS["token_embd.weight"].copy()
    table[0] = table[20:150] = table[180:] = 0
    path = samples.write_gguf(
        tmp_path / "m.gguf", weights=samples.WEIGHTS | {"token_embd.weight": table}
    )
    with skainet.load(skainet.convert(path, tmp_path / "q.gguf", quantize=quantize)) as model:
        assert np.isfinite(model.logits([1, 5])).all()


def test_a_model_whose_last_matrices_are_zero_on_purpose_loads(tmp_path):
    silenced = [name for name in samples.WEIGHTS if name.endswith(("down.weight", "up.weight"))]
    kept = {name: values for name, values in samples.WEIGHTS.items() if name not in silenced}
    weights = kept | {name: np.zeros_like(samples.WEIGHTS[name]) for name in silenced}
    with skainet.load(samples.write_gguf(tmp_path / "m.gguf", weights=weights)) as model:
        assert np.isfinite(model.logits([1, 5])).all()


def matrices_of(source):
    return [e for e in open_checkpoint(source).files[0].extents if len(e.shape) == 2]


def blank(file, start, end=None):
    content = bytearray(file.read_bytes())
    content[start:end] = bytes(len(content[start:end]))
    file.write_bytes(content)


@pytest.mark.parametrize("quantize", [None, "Q8_0"])
def test_a_blank_block_of_the_disk_is_refused_in_any_matrix(quantize, tmp_path):
    aligned = samples.METADATA | {"general.alignment": 4096}  # so that F32's blocks are whole rows
    file = samples.write_gguf(tmp_path / "m.gguf", aligned)
    if quantize:
        file = skainet.convert(file, tmp_path / "q.gguf", quantize=quantize)
    whole = file.read_bytes()
    blocks = [
        start
        for matrix in matrices_of(file)
        for start in range(matrix.start // 4096 * 4096 + 4096, matrix.end - 4095, 4096)
    ]
    assert len(blocks) > 1
    for start in blocks:
        file.write_bytes(whole[:start] + bytes(4096) + whole[start + 4096 :])
        with pytest.raises(skainet.ModelFileError, match="has zeros where"):
            skainet.load(file)


def test_blank_padding_loads_although_it_lies_on_the_disks_blocks(tmp_path):
    tables = ("token_embd.weight", "output.weight")
    padded = {name: np.pad(samples.WEIGHTS[name], ((0, 119), (0, 0))) for name in tables}
    for table in padded.values():
        table[samples.VOCAB : 288] = 1
    words = [f"<unused{n}>" for n in range(119)]
    tokenizer = {"tokens": words, "scores": [0.0] * 119, "token_type": [5] * 119}
    metadata = samples.METADATA | {"general.alignment": 4096}
    for name, more in tokenizer.items():
        metadata[key] = metadata[key := f"tokenizer.ggml.{name}"] + more
    skainet.load(
        samples.write_gguf(tmp_path / "m.gguf", metadata, samples.WEIGHTS | padded)
    ).close()


def test_a_long_end_of_whole_rows_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(holes, "_LONGEST_BLANK_END", 10_000)
    file = samples.write_gguf(tmp_path / "m.gguf")
    blank(file, matrices_of(file)[-1].start + 100 * samples.DIM * 4)
    with pytest.raises(skainet.ModelFileError, match=r"output\.weight"):
        skainet.load(file)
