"""Files with runs of zeros: interrupted downloads are refused, and sound models are not."""

import random

import numpy as np
import pytest

import skainet
from formats import samples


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


def test_norms_that_are_offsets_from_one_may_be_blank(tmp_path):
    weights = samples.hf_weights()
    norms = [name for name in weights if "norm" in name] + [
        f"model.layers.{layer}.{place}_feedforward_layernorm.weight"
        for layer in range(samples.LAYERS)
        for place in ("pre", "post")
    ]
    samples.write_folder(
        tmp_path, weights | {name: np.zeros(samples.DIM, np.float32) for name in norms}
    )
    gemma = {"model_type": "gemma2", "head_dim": samples.HEAD, "tie_word_embeddings": False}
    samples.write_json(tmp_path / "config.json", samples.CONFIG | gemma)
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
