"""Files that end in zeros: interrupted downloads are refused, and sound models are not."""

import numpy as np
import pytest

import skainet
from formats import samples
from skainet.formats import open_checkpoint
from skainet.formats.unfinished import refuse_unfinished

ROWS = 50_000


@pytest.mark.parametrize("kind", samples.KINDS)
@pytest.mark.parametrize("n_zeros", [5_000, 20_032, 100_000])
def test_an_interrupted_download_is_planned_but_not_loaded(kind, n_zeros, tmp_path):
    source, file = samples.write_sample(kind, tmp_path)
    file.write_bytes(file.read_bytes()[:-n_zeros] + bytes(n_zeros))
    assert skainet.plan(source).fits
    with pytest.raises(skainet.ModelFileError, match="ends in zeros"):
        skainet.load(source)
    with pytest.raises(skainet.ModelFileError, match="ends in zeros"):
        skainet.convert(source, tmp_path / "out.gguf")


@pytest.mark.parametrize("zeros", [np.s_[:], np.s_[100:], np.s_[:, 1:], np.s_[1:]])
def test_zeros_that_are_meant_load(zeros, tmp_path):
    output = samples.WEIGHTS["output.weight"].copy()
    output[zeros] = 0
    weights = samples.WEIGHTS | {"output.weight": output}
    with skainet.load(samples.write_gguf(tmp_path / "m.gguf", weights=weights)) as model:
        assert np.isfinite(model.logits([1, 5])).all()


def with_large_output(path, n_tokens, filled):
    output = np.zeros((ROWS, samples.DIM), np.float32)
    output[filled] = 0.1
    tokens = [f"t{n}" for n in range(n_tokens)]
    metadata = {"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens}
    return open_checkpoint(samples.write_gguf(path, metadata, {"output.weight": output}))


def test_megabytes_of_zero_rows_must_be_padding_or_sparse(tmp_path):
    refuse_unfinished(with_large_output(tmp_path / "padded.gguf", 1000, np.s_[:1000]))
    refuse_unfinished(with_large_output(tmp_path / "sparse.gguf", ROWS, np.s_[:1000:7]))
    with pytest.raises(skainet.ModelFileError, match="ends in zeros"):
        refuse_unfinished(with_large_output(tmp_path / "cut.gguf", ROWS, np.s_[:1000]))


def test_a_model_whose_last_matrices_are_zero_on_purpose_loads(tmp_path):
    silenced = [name for name in samples.WEIGHTS if name.endswith(("down.weight", "up.weight"))]
    kept = {name: values for name, values in samples.WEIGHTS.items() if name not in silenced}
    weights = kept | {name: np.zeros_like(samples.WEIGHTS[name]) for name in silenced}
    with skainet.load(samples.write_gguf(tmp_path / "m.gguf", weights=weights)) as model:
        assert np.isfinite(model.logits([1, 5])).all()
