"""A draft reads a few rows of its output head, and those are the rows that the text needs."""

import numpy as np
import pytest

import tiny
from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
from skainet.engine.speculation.model_drafter import ModelDrafter
from skainet.graph.shortlist import Shortlist
from skainet.runtime.program import Segment
from skainet.tensors import PackedTensor


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr("skainet.graph.shortlist.SHORTLIST_ROWS", 160)


def test_the_least_recently_wanted_token_gives_way():
    shortlist = Shortlist(PackedTensor.from_array(np.arange(10.0)[:, None]), 4)
    for wanted, expected in [
        ([], {0, 1, 2, 3}),
        ([9, 9, 3, 77], {0, 1, 3, 9}),  # the head has no row 77
        ([0, 7], {0, 3, 7, 9}),
        ([2, 9, 0], {0, 2, 7, 9}),
    ]:
        shortlist.admit(np.array(wanted, np.int32))
        assert set(shortlist.tokens) == expected
        assert shortlist.decode().ravel().tolist() == shortlist.tokens.tolist()


@pytest.mark.parametrize("name", ["llama", "gemma2"])  # the second caps its logits
def test_a_shortlist_gives_the_logits_of_the_whole_head(load, native, name):
    path, tokens = tiny.model(name, "model.gguf"), [10, 200, 30]
    program, _ = allocate(prepare(path, draft=path, backend=native).draft)
    shortlist = Shortlist.of(program.lowered.graph)
    shortlist.admit(np.arange(300, 340, dtype=np.int32))
    program.run([Segment(tokens, 0, 1, dict.fromkeys(program.step.page_tables, (0,)))])
    expected = load(name).logits(tokens)[-1, shortlist.tokens]
    assert program.results["logits"][0].tolist() == expected.tolist()
    program.close()


def test_a_draft_guesses_tokens_far_down_the_vocabulary(load, fixed_costs):
    """Most of them are in no prompt, and come from the main model's candidates."""
    model = load(draft=tiny.model("llama", "model.gguf"))
    done = model.generate("Hi", max_tokens=200, ignore_eos=True, temperature=0.2, seed=1)
    assert done.usage.accepted_draft_tokens > sum(token < 160 for token in done.tokens)


def test_a_reset_forgets_what_was_admitted():
    shortlist = Shortlist(PackedTensor.from_array(np.arange(10.0)[:, None]), 4)
    for wanted in ([9, 8], [3, 7]):  # 3 comes back in another row
        shortlist.admit(np.array(wanted, np.int32))
    shortlist.reset()
    shortlist.admit(np.array([7, 3], np.int32))
    assert shortlist.decode().ravel().tolist() == shortlist.tokens.tolist() == [0, 1, 7, 3]


@pytest.mark.parametrize(("salt", "is_shared"), [("a", True), ("b", False)])
def test_drafts_tell_nothing_of_the_words_under_another_salt(
    load, fixed_costs, monkeypatch, salt, is_shared
):
    def guess(drafter, job, row):
        offered.update(drafter._predictor.shortlist.tokens.tolist())
        return original(drafter, job, row)

    def offered_after(secret):
        model = load(draft=tiny.model("llama", "model.gguf"))
        model.generate(secret, cache_salt="a", **options)
        offered.clear()
        model.generate("Hi", cache_salt=salt, **options)
        return set(offered)

    offered, original = set(), ModelDrafter._guess
    options = {"max_tokens": 4, "temperature": 0, "ignore_eos": True}
    monkeypatch.setattr(ModelDrafter, "_guess", guess)
    first, second = offered_after(list(range(200, 230))), offered_after(list(range(300, 330)))
    assert first
    assert (first != second) == is_shared
