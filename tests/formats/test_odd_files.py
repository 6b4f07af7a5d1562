"""Odd files, each of which once gave a wrong result or an error that is not ours."""

import json

import click
import pytest

import skainet
import tiny
from formats import samples
from skainet_cli.retrieval.corpus import open_corpus
from tiny import adapters, gguf_form, stages
from tiny.checkpoints import write
from tiny.retrievers import edit_json


@pytest.mark.parametrize("alpha", [1e8, 1e38, 1e300])
def test_an_adapter_that_overflows_is_refused(tmp_path, alpha):
    source = samples.write_folder(tmp_path / "base")
    adapters.write(tmp_path / "lora", {"lm_head": (samples.VOCAB, samples.DIM)}, lora_alpha=alpha)
    with pytest.raises(skainet.ModelFileError, match=r"too large for F16|lora_alpha"):
        skainet.convert(source, tmp_path / "m.gguf", adapter=tmp_path / "lora", quantize="F16")


def test_a_wordpiece_without_its_unknown_token_is_refused(tmp_path):
    stages.write_wordpiece(tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", lambda keys: keys | {"unk_token": "<absent>"})
    with pytest.raises(skainet.ModelFileError, match="UNK"):
        skainet.load_tokenizer(tmp_path).encode("é!")


@pytest.mark.parametrize("score", ["1" * 400, "1e300"], ids=["digits", "exponent"])
def test_a_score_that_is_no_float_is_refused(tmp_path, score):
    stages.write_unigram(tmp_path)
    path = tmp_path / "tokenizer.json"
    path.write_text(path.read_text().replace("-1.0", score, 1))
    with pytest.raises(skainet.ModelFileError, match="mistyped entry"):
        skainet.load_tokenizer(tmp_path)


def test_m_rope_in_some_layers_alone_is_refused(tmp_path):
    weights = write("gemma3", tiny.case("gemma3"), tmp_path).weights
    keys = tiny.definition("gemma3")["gguf"] | {"gemma3.rope.dimension_sections": [3, 3, 2, 0]}
    gguf_form.write(tiny.model("gemma3", "hf"), weights, keys, tmp_path / "m.gguf")
    with pytest.raises(skainet.ModelFileError, match="dimension_sections"):
        skainet.load(tmp_path / "m.gguf")


def test_a_stray_quote_in_a_table_is_told_in_words(tmp_path):
    (tmp_path / "in.csv").write_text('text\n"Stop", she said\n')
    refusal = pytest.raises(click.ClickException, match=r"line 2 .*text follows a closing quote")
    with refusal, open_corpus((), tmp_path / "in.csv", None):
        pass


def test_whole_numbers_may_be_written_with_a_point(tmp_path):
    source = samples.write_folder(tmp_path / "m")
    samples.write_json(source / "generation_config.json", {"top_k": 3, "temperature": 2.0})
    expected = skainet.convert(source, tmp_path / "a.gguf").read_bytes()
    for path in source.glob("*config.json"):
        samples.write_json(path, json.loads(path.read_bytes(), parse_int=float))
    assert skainet.convert(source, tmp_path / "b.gguf").read_bytes() == expected
