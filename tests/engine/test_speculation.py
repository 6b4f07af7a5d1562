"""Drafts save steps where they can, cost next to no rows where they cannot, and change nothing."""

import json
from array import array
from itertools import product
from pathlib import Path

import pytest

import tiny
from skainet.engine.sampling.sampler import Guess, Sampler
from skainet.engine.speculation.lookup import NgramIndex, PromptLookup
from skainet.engine.speculation.step_costs import StepCosts
from skainet.graph import MAX_ROLLBACK

LONG = {"max_tokens": 200, "ignore_eos": True, "seed": 1}


@pytest.mark.parametrize("number", range(4))
def test_the_real_model_copies_in_few_steps(real_model, steps, fixed_costs, number):
    case = json.loads(Path(__file__).with_name("speculation.json").read_bytes())[number]
    options = {"max_tokens": min(case["max_tokens"], 80), "temperature": 0}
    tokens = real_model.chat(case["prompt"], **options).tokens
    decoding = [rows for (rows,) in steps.rows[1:]]
    assert tokens == real_model.chat(case["prompt"], speculate=False, **options).tokens
    if case["kind"] == "copy":
        assert len(tokens) / len(decoding) > 2.5
    else:
        assert sum(map(StepCosts(), decoding)) < 1.03 * len(tokens)


@pytest.mark.parametrize(
    ("name", "sampling"),
    [
        *product(["llama", "gemma3", "qwen35"], [{"temperature": 0}, {"temperature": 0.3}]),
        ("llama", {"temperature": 1, "top_k": 20}),
        ("llama", {"temperature": 0.3, "top_p": 0.8}),
        ("llama", {"temperature": 1, "min_p": 0.3}),
        ("llama", {"temperature": 1, "top_k": 5, "logit_bias": {20: 1, 21: -5}}),
    ],
)
def test_a_good_draft_model_saves_most_steps(load, name, sampling, fixed_costs):
    """The model drafts for itself, so this takes the same random numbers for each token."""
    plain = load(name).generate("Hi", speculate=False, **sampling, **LONG)
    drafted = load(name, draft=tiny.model(name, "model.gguf")).generate("Hi", **sampling, **LONG)
    assert drafted.tokens == plain.tokens
    assert drafted.usage.accepted_draft_tokens > 120
    assert plain.usage.draft_tokens == plain.usage.accepted_draft_tokens == 0


def test_usage_counts_the_rows_of_drafts_and_the_steps_that_they_save(model, steps, fixed_costs):
    few = dict.fromkeys(range(20, 23), 20)
    usage = model.generate("Hi", temperature=1, logit_bias=few, **LONG).usage
    assert 0 < usage.accepted_draft_tokens < usage.draft_tokens
    assert usage.accepted_draft_tokens == 200 - len(steps.rows)
    assert usage.draft_tokens == sum(rows - 1 for (rows,) in steps.rows[1:])


def test_the_tokens_that_a_grammar_forces_are_no_drafts(model, steps):
    done = model.generate("Hi", regex="[ab] and then a long fixed text", speculate=False)
    assert len(steps.rows) < len(done.tokens) / 2
    assert done.usage.draft_tokens == done.usage.accepted_draft_tokens == 0


def test_the_first_token_does_not_wait_for_the_draft_model(load, ids, steps, fixed_costs):
    model = load(draft=tiny.model("llama", "hf"))
    model.generate("Hi", **LONG)
    steps.rows.clear()
    steps.hold(after=1)
    with model.stream(ids(100), **LONG) as stream:
        steps.wait()
        assert next(stream).tokens
        assert steps.rows == [[100], [101]]  # the model's prefill, and the draft's, held back
        steps.release()


@pytest.mark.parametrize("is_right", [False, True])
def test_a_draft_model_earns_a_long_prompt_on_its_tail(
    load, cache_kind, ids, steps, fixed_costs, monkeypatch, is_right
):
    monkeypatch.setattr(PromptLookup, "propose", lambda *_: {})
    monkeypatch.setattr(Sampler, "guess", lambda *_: Guess(20 if is_right else 21, 0.9, 22, 0.1))
    model = load(cache_kind, draft=tiny.model(cache_kind, "hf"), context=1024)
    done = model.generate(ids(400), temperature=0, logit_bias={20: 50}, **LONG)
    prefills = [rows for (rows, *_) in steps.rows if rows > 40]
    assert [rows // 100 for rows in prefills] == [3 + (cache_kind != "qwen35"), 0] + [4] * is_right
    assert (done.usage.accepted_draft_tokens > 150) == is_right


def test_a_draft_model_may_lack_the_last_tokens(chat_model, steps, fixed_costs):
    model = chat_model(draft=tiny.model("qwen3", "hf"))
    drafted = model.chat("Hi", temperature=0, **LONG)
    assert steps.n_rows < 2000  # the draft model does not keep rereading from a token that it lacks
    assert drafted.tokens == model.chat("Hi", temperature=0, speculate=False, **LONG).tokens


def test_a_recurrent_model_drafts_as_far_as_it_can_roll_back(load, steps, fixed_costs):
    model, looping = load("qwen35"), {"temperature": 0, "logit_bias": {20: 50}, **LONG}
    assert model.generate([20, 21] * 9, **looping).tokens == [20] * 200
    assert len(steps.rows) < 60
    assert max(rows for (rows,) in steps.rows[2:]) == 1 + MAX_ROLLBACK


@pytest.mark.parametrize("per_row", [0.01, 0.1, 0.8])
def test_the_cost_of_a_row_is_learned_while_steps_slow_down(per_row):
    costs = StepCosts()
    for step, rows in enumerate([1, 4, 1, 8, 1, 16] * 100):
        costs.observe(rows, (1 + per_row * (rows - 1)) * (1 + step / 200))
    for rows in (4, 8, 16):
        assert costs(rows) == pytest.approx(1 + per_row * (rows - 1), rel=0.15)


def test_nothing_is_drafted_where_rows_are_dear(model, steps, fixed_costs, monkeypatch):
    looping = {"temperature": 0, "logit_bias": {20: 50}, **LONG}
    model.generate([20] * 9, **looping)
    assert len(steps.rows) < 100
    steps.rows.clear()
    monkeypatch.setattr(StepCosts, "__call__", lambda _, rows: rows)
    model.generate([20] * 9, **looping)
    assert steps.rows == [[1]] * 200


def test_lookup_prefers_the_longest_match_and_continues_a_loop():
    tokens = array("i", [1, 2, 3, 4, 50, 51, 9, 4, 60, 1, 2, 3, 4])
    assert NgramIndex(tokens).draft(2).tokens == [50, 51]
    assert NgramIndex(array("i", [7, 8] * 4)).draft(5).tokens == [7, 8, 7, 8, 7]
    assert NgramIndex(array("i", [1, 2, 3])).draft(5).tokens == []
