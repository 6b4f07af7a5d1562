"""Drafts save steps where they can, cost next to no rows where they cannot, and change nothing."""

import json
from array import array
from pathlib import Path

import pytest

import tiny
from skainet.engine.speculation.lookup import NgramIndex
from skainet.engine.speculation.model_drafter import ModelDrafter
from skainet.engine.speculation.step_costs import StepCosts
from skainet.graph import MAX_ROLLBACK

LONG = {"max_tokens": 200, "ignore_eos": True, "seed": 1}


@pytest.fixture
def fixed_costs(monkeypatch):
    """No clock: steps cost what the prior says, and a draft model's a twentieth of one."""

    def observe(costs, rows, seconds):
        costs.unit_seconds = 1.0

    monkeypatch.setattr(StepCosts, "observe", observe)
    price = property(lambda _: 0.05, lambda *_: None)
    monkeypatch.setattr(ModelDrafter, "step_seconds", price, raising=False)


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


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("name", ["llama", "gemma3"])
def test_a_good_draft_model_saves_most_steps(load, name, temperature, fixed_costs, monkeypatch):
    expected = load(name).generate("Hi", temperature=temperature, speculate=False, **LONG).tokens
    model = load(name, draft=tiny.model(name, "model.gguf"))
    observed = []
    monkeypatch.setattr(
        StepCosts,
        "observe",
        lambda c, rows, _: observed.append(rows) or setattr(c, "unit_seconds", 1),
    )
    assert model.generate("Hi", temperature=temperature, **LONG).tokens == expected
    assert len(observed) < 60


def test_a_bad_draft_model_is_left_alone(load, edited, fixed_costs, monkeypatch):
    def spoil(tensors):
        tensors["lm_head.weight"] = -tensors["lm_head.weight"]

    model, asked, guess = load(draft=edited("llama", spoil)), [], ModelDrafter.propose
    monkeypatch.setattr(
        ModelDrafter, "propose", lambda *args: asked.append(args[2]) or guess(*args)
    )
    assert (
        model.generate("Hi", temperature=1, **LONG).tokens
        == load().generate("Hi", temperature=1, **LONG).tokens
    )
    assert 0 < len(asked) < 60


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
    assert NgramIndex(array("i", [1, 2, 3])).draft(5) == ([], [])
