import numpy as np
import pytest

import skainet
from formats import samples
from skainet.formats import open_checkpoint, open_vocabulary

IDS = [1, 264, 260, 7, 261, 263, 100]


def reference_logits(ids, shared):
    """llama2.c's forward pass, for all positions at once."""

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight(name)

    def weight(name):
        return samples.WEIGHTS[f"{name}.weight"].astype(np.float64)

    def heads(x, name):
        split = (x @ weight(name).T).reshape(len(ids), -1, samples.HEAD)
        return split.repeat(samples.HEADS // split.shape[1], axis=1)

    def turned(x):
        frequencies = 10000.0 ** (-np.arange(0, samples.HEAD, 2) / samples.HEAD)
        angles = np.arange(len(ids))[:, None, None] * frequencies
        return (x.view(np.complex128) * np.exp(1j * angles)).view(np.float64)

    x = weight("token_embd")[ids]
    for layer in (f"blk.{n}." for n in range(samples.LAYERS)):
        q, k, v = (heads(norm(x, f"{layer}attn_norm"), f"{layer}attn_{part}") for part in "qkv")
        scores = np.einsum("thd,shd->hts", turned(q), turned(k)) / np.sqrt(samples.HEAD)
        shares = np.tril(np.exp(scores))
        mixed = np.einsum("hts,shd->thd", shares / shares.sum(-1, keepdims=True), v)
        x = x + mixed.reshape(x.shape) @ weight(f"{layer}attn_output").T
        gate, up = (
            norm(x, f"{layer}ffn_norm") @ weight(f"{layer}ffn_{p}").T for p in ("gate", "up")
        )
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(f"{layer}ffn_down").T
    return norm(x, "output_norm") @ weight("token_embd" if shared else "output").T


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("shared", [False, True])
def test_logits_are_those_of_llama2c(tmp_path, shared, version):
    with skainet.load(samples.write_llama2c(tmp_path / "m.bin", shared, version)) as model:
        np.testing.assert_allclose(model.logits(IDS), reference_logits(IDS, shared), atol=0.02)
        assert model.context_length == samples.CONTEXT


def test_the_tokenizer_merges_by_score_and_falls_back_to_bytes(tmp_path):
    tokenizer = skainet.load_tokenizer(samples.write_llama2c(tmp_path / "m.bin"))
    ids = tokenizer.encode("ab bé")
    assert [samples.TOKENS[n] for n in ids] == ["<s>", "▁ab", "▁", "b", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(ids[1:]) == "ab bé"


def test_early_tokenizer_files_spell_bytes_as_characters(tmp_path):
    path = samples.write_llama2c(tmp_path / "m.bin")
    early = [*samples.TOKENS[:3], *map(chr, range(256)), *samples.WORDS]
    samples.write_llama2c_tokenizer(tmp_path / "tokenizer.bin", early)
    assert list(open_vocabulary(path).tokens) == samples.TOKENS


def test_a_tokenizer_named_for_the_vocabulary_comes_first(tmp_path):
    path = samples.write_llama2c(tmp_path / "m.bin")
    own = [*samples.TOKENS[:-1], "ba"]
    samples.write_llama2c_tokenizer(tmp_path / f"tok{samples.VOCAB}.bin", own)
    assert list(open_vocabulary(path).tokens) == own


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [(samples.TOKENS[:-1], "truncated: token 264"), ([*samples.TOKENS, "c"], "more than the 265")],
)
def test_the_tokenizer_of_another_model_is_refused(tmp_path, tokens, cause):
    path = samples.write_llama2c(tmp_path / "m.bin")
    samples.write_llama2c_tokenizer(tmp_path / "tokenizer.bin", tokens)
    with pytest.raises(skainet.ModelFileError, match=cause):
        open_vocabulary(path)


def test_the_tokenizer_may_lie_in_the_folder_above(tmp_path):
    (tmp_path / "out").mkdir()
    path = samples.write_llama2c(tmp_path / "m.bin").rename(tmp_path / "out" / "model.bin")
    assert list(open_vocabulary(path).tokens) == samples.TOKENS


def test_a_missing_tokenizer_is_named(tmp_path):
    path = samples.write_llama2c(tmp_path / "m.bin")
    (tmp_path / "tokenizer.bin").unlink()
    with pytest.raises(skainet.ModelFileError, match=r"missing.*tokenizer\.bin"):
        open_vocabulary(path)


def test_the_quantised_version_is_refused(tmp_path):
    with pytest.raises(skainet.UnsupportedModelError, match="version 2"):
        open_checkpoint(samples.write_llama2c(tmp_path / "m.bin", version=2))
