"""Salts and spans of embeddings: what may share a prefix, and what may not."""

from types import SimpleNamespace

import numpy as np
import pytest

import skainet
from skainet.engine.evaluation import Evaluation
from skainet.engine.prompt import EmbeddingSpan, Prompt
from skainet.runtime.program import Program

FEW = {"max_tokens": 4, "temperature": 0, "ignore_eos": True, "speculate": False}


def test_only_calls_with_the_same_salt_find_a_retained_prefix(load, cache_kind, ids):
    model = load(cache_kind)
    salts = ["a", "b", None, "a", None, "b"]
    done = [model.generate(ids(100), cache_salt=salt, **FEW) for salt in salts]
    assert [each.usage.cached_tokens for each in done] == [0, 0, 0, 99, 99, 99]
    assert len({tuple(each.tokens) for each in done}) == 1
    with pytest.raises(skainet.ArgumentError, match="cache_salt must be a string"):
        model.generate("Hi", cache_salt=1)


@pytest.mark.parametrize("after", [0, 2, 4])
def test_a_salt_neither_follows_nor_joins_a_running_call(load, cache_kind, ids, steps, after):
    model = load(cache_kind, context=4096)
    steps.hold(after)
    streams = [model.stream(ids(1100), cache_salt="a", **FEW)]
    steps.wait()
    streams += [model.stream(ids(1100), cache_salt=salt, **FEW) for salt in "bc"]
    steps.release()
    assert [len(list(stream)) for stream in streams] == [4] * 3
    assert [stream.completion.usage.cached_tokens for stream in streams] == [0] * 3
    assert steps.n_rows == 3 * 1103


def test_another_salts_prompt_leaves_no_trace_in_the_steps(load, ids, steps):
    """On a recurrent model, a step ends early where two prompts are seen to part."""
    model = load("qwen35")
    model.generate(ids(100) + ids(50, 1), cache_salt="a", **FEW)
    steps.rows.clear()
    model.generate(ids(100) + ids(50, 2), cache_salt="b", **FEW)
    assert steps.rows[0] == [149]


def test_the_draft_model_keeps_salts_apart(load, edited, ids, monkeypatch):
    model, firsts, run = load(draft=edited("llama")), [], Program.run
    main = model._resources.stepper._program

    def watched(program, segments):
        if program is not main and not firsts[-1]:
            firsts[-1].append(segments[0].start)
        return run(program, segments)

    monkeypatch.setattr(Program, "run", watched)
    monkeypatch.setattr("skainet.engine.speculation.prices.Prices.of_time", lambda *_: 0)
    for salt in "aba":
        firsts.append([])
        model.generate(list(range(10, 60)), cache_salt=salt, **FEW | {"speculate": True})
    assert firsts == [[0], [0], [50]]


def span_of(rows, digest, **options):
    def encode():
        yield True
        return {"embeddings": rows}

    source = SimpleNamespace(digest=digest, n_rows=len(rows), encode=encode, cancel=lambda: None)
    return EmbeddingSpan(source, range(len(rows)), **options)


def evaluate(model, *parts, first=0):
    """The logits from position `first` on, and how many tokens were cached."""
    rows, ids, spans = [], [], {}
    for part in parts:
        if isinstance(part, EmbeddingSpan):
            spans[len(ids)] = part
        ids += getattr(part, "ids", part)
    job = Evaluation(
        Prompt(ids, spans), first, lambda _, got, row: rows.append(+got["logits"][row])
    )
    model._resources.stepper.run([job])
    return np.array(rows), job.cached_tokens


@pytest.fixture
def embedded(edited, load):
    """A model, and the rows of its embedding table."""

    def make(name, **options):
        tables = []

        def read(tensors):
            tables.extend(t for key, t in tensors.items() if key.endswith("embed_tokens.weight"))

        return load(edited(name, read), **options), tables[0].astype(np.float32)

    return make


@pytest.mark.parametrize("name", ["llama", "qwen35"])
def test_embeddings_in_place_of_ids_give_the_same_logits(embedded, ids, name):
    (model, table), tokens = embedded(name), ids(200)
    expected = model.logits(tokens)
    middle, last = (
        span_of(table[part], bytes(len(part))) for part in (tokens[30:150], tokens[199:])
    )
    logits, _ = evaluate(model, tokens[:30], middle, tokens[150:199], last)
    np.testing.assert_array_equal(logits, expected)
    logits, _ = evaluate(model, tokens[:30], middle, tokens[150:199], last, first=199)
    np.testing.assert_array_equal(logits, expected[199:])


def test_embeddings_are_found_by_their_digest(embedded, ids):
    model, table = embedded("llama")
    one, other = (span_of(table[ids(50, n)], bytes(n)) for n in (1, 2))
    cached = [
        evaluate(model, ids(20), span, ids(10), first=79)[1] for span in (one, other, [0] * 50, one)
    ]
    assert cached == [0, 20, 20, 79]


def test_an_atomic_span_is_never_split(embedded, ids, steps):
    model, table = embedded("llama", context=2048)
    span = span_of(table[ids(512)], b"", is_bidirectional=True)
    steps.hold()
    neighbour = model.stream(ids(5, 1), **FEW | {"max_tokens": 250})
    steps.wait()
    steps.release()
    logits, _ = evaluate(model, ids(20), span, first=531)
    assert [512] in steps.rows
    assert evaluate(model, ids(20), span, first=531)[1] == 20
    np.testing.assert_array_equal(evaluate(model, ids(20), span, first=531)[0], logits)
    assert not np.allclose(logits, model.logits(ids(20) + ids(512))[-1:])  # its rows saw ahead
    assert len(list(neighbour)) == 250
    with pytest.raises(skainet.ArgumentError, match="513 rows"):
        evaluate(model, span_of(table[ids(513)], b"2", is_bidirectional=True), first=512)
