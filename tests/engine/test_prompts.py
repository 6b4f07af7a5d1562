"""Salts and spans of embeddings: what may share a prefix, and what may not."""

import pytest

import skainet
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
    main = model._parts.stepper._program

    def watched(program, segments):
        if program is not main and not firsts[-1]:
            firsts[-1].append(segments[0].start)
        return run(program, segments)

    monkeypatch.setattr(Program, "run", watched)
    monkeypatch.setattr("skainet.engine.speculation.policy.Speculator._depth", lambda *_: 1)
    for salt in "aba":
        firsts.append([])
        model.generate(list(range(10, 110)), cache_salt=salt, **FEW | {"speculate": True})
    assert firsts == [[0], [0], [100]]
