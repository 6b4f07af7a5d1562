"""Prediction heads and assistants as graphs, against what transformers recorded."""

import shutil

import gguf
import numpy as np
import pytest

import skainet
import tiny
from skainet.architectures import describe
from skainet.assembly.heads import describe_with_head
from skainet.backends import bind
from skainet.formats import open_checkpoint
from skainet.graph import Limits
from skainet.runtime.caches.layout import CacheLayout
from skainet.runtime.lowering import lower
from skainet.runtime.program import InputRows, Program, Segment
from tiny import heads

LIMITS = Limits(64, rows=64, outputs=1, sequences=1)


def _drafted_logits(description, backend):
    """The head's logits after each of `heads.STARTS`, with NaN for tokens that it left out."""
    graphs = [description.graphs[name](LIMITS.context) for name in ("decoder", "head")]
    caches = CacheLayout.for_decoder(graphs[0], LIMITS, 64, committed=False).allocate()
    model, head = (Program(lower(g, bind(g, backend), LIMITS, 1), caches) for g in graphs)
    tables = dict.fromkeys(model.step.page_tables, (1, 0))
    ids, is_assistant = heads.IDS.tolist(), description.family == "gemma4"
    for done, start in zip((0, *heads.STARTS), heads.STARTS, strict=False):
        model.run([Segment(ids[done:start], done, 1, tables)])
        hidden = model.results["hidden"].copy()
        for index in range(start, start + heads.DEPTH):
            segment = Segment([ids[index]], start - 1 if is_assistant else index, 1, tables)
            segment.inputs = [InputRows("hidden", hidden)]
            segment.inputs += [InputRows("positions", [start])] if is_assistant else []
            head.run([segment])
            hidden, logits = head.results["hidden"].copy(), np.full(description.n_vocab, np.nan)
            clusters = description.clusters
            tokens = clusters.tokens[head.results["clusters"][0]].ravel() if clusters else ...
            logits[tokens] = head.results["logits"][0]
            yield logits


def assert_drafts_like_transformers(name, model, head, backend="native"):
    description = describe(open_checkpoint(model), head=open_checkpoint(head))
    actual = np.stack(list(_drafted_logits(description, backend)))
    with np.load(heads.reference_path(name)) as recorded:
        expected = recorded["logits"].astype(np.float32)
    if heads.ASSISTANTS.get(name):  # transformers gives the other tokens one low value
        expected[expected == expected.min(1, keepdims=True)] = np.nan
    np.testing.assert_allclose(actual, expected, atol=0.04)  # the caches are F16


@pytest.mark.parametrize("name", heads.QWENS)
def test_a_head_in_safetensors(name, backend):
    folder = heads.qwen(name) / "hf"
    assert_drafts_like_transformers(name, folder, folder, backend)


@pytest.mark.parametrize("name", ["qwen35", "qwen35-moe"])
def test_a_head_inside_a_gguf_or_beside_it(name):
    whole, split = heads.qwen(name) / "model.gguf", heads.qwen(name) / "split"
    assert_drafts_like_transformers(name, whole, whole)
    assert_drafts_like_transformers(name, split / "model.gguf", split / "mtp-model.gguf")


@pytest.mark.parametrize("name", heads.ASSISTANTS)
@pytest.mark.parametrize("part", ["hf", "split/mtp-model.gguf"])
def test_an_assistant(name, part, backend):
    model = tiny.model("gemma4", "model.gguf")
    assert_drafts_like_transformers(name, model, heads.assistant(name) / part, backend)


def contents(path):
    """A GGUF's settings and the shapes of its tensors, as the `gguf` package reads them."""
    reader = gguf.GGUFReader(path)
    settings = {key: field.contents() for key, field in reader.fields.items()}
    return settings, {tensor.name: tensor.shape.tolist() for tensor in reader.tensors}


@pytest.mark.parametrize("name", ["qwen35", "qwen35-moe"])
def test_convert_keeps_a_head_as_the_last_block(name, tmp_path):
    out = skainet.convert(heads.qwen(name) / "hf", tmp_path / "m.gguf")
    assert_drafts_like_transformers(name, out, out)
    settings, shapes = contents(out)
    wanted, wanted_shapes = contents(heads.qwen(name) / "model.gguf")
    block = f"blk.{tiny.definition(name)['config']['num_hidden_layers']}."
    assert {n for n in shapes if n.startswith(block)} == {
        n for n in wanted_shapes if n.startswith(block)
    }
    for key in ("block_count", "nextn_predict_layers", "attention.recurrent_layers"):
        full_key = f"{settings['general.architecture']}.{key}"
        assert settings[full_key] == wanted[full_key]
    assert list(tmp_path.iterdir()) == [out]


def test_a_conversion_with_a_head_replaces_one_without_and_quantises_it(tmp_path):
    out = skainet.convert(tiny.model("qwen35", "hf"), tmp_path / "m.gguf")
    skainet.convert(heads.qwen("qwen35") / "hf", out)
    smaller = skainet.convert(out, tmp_path / "q.gguf", quantize="Q8_0")
    assert open_checkpoint(smaller).tensors["blk.5.nextn.eh_proj.weight"].encoding.name == "Q8_0"


@pytest.mark.parametrize("name", heads.ASSISTANTS)
def test_convert_puts_an_assistant_beside_its_model(name, tmp_path):
    shutil.copytree(tiny.model("gemma4", "hf"), tmp_path / "gemma")
    shutil.copytree(heads.assistant(name) / "hf", tmp_path / "gemma-assistant")
    out, beside = skainet.convert(tmp_path / "gemma", tmp_path / "m.gguf"), tmp_path / "mtp-m.gguf"
    assert_drafts_like_transformers(name, out, beside)
    settings, shapes = contents(beside)
    assert shapes == contents(heads.split("assistant") / "mtp-model.gguf")[1]  # all llama.cpp takes
    assert settings["gemma4-assistant.embedding_length_out"] == 96


@pytest.mark.parametrize("name", ["qwen35", "clustered-assistant"])
def test_a_mixture_of_types_leaves_a_head_that_is_used(name, tmp_path):
    source = heads.qwen(name) / "hf" if name in heads.QWENS else heads.split(name)
    out = skainet.convert(source, tmp_path / "m.gguf", quantize="Q4_K_M", calibration=False)
    assert describe_with_head(open_checkpoint(out))[1]


@pytest.mark.parametrize("name", ["qwen35", "clustered-assistant"])
def test_convert_takes_a_ggufs_head_along(name, tmp_path):
    out = skainet.convert(heads.split(name) / "model.gguf", tmp_path / "m.gguf")
    assert_drafts_like_transformers(name, out, tmp_path / "mtp-m.gguf")
