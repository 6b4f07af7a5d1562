"""What is evaluated once, and what the caches keep."""

from types import SimpleNamespace

import numpy as np
import pytest

from skainet.graph import PAGE_TOKENS, KVCache
from skainet.runtime.caches.manager import CacheManager, Match
from skainet.runtime.caches.prefixes import PrefixKey
from skainet.runtime.caches.retention import MAX_RETAINED

FEW = {"max_tokens": 4, "temperature": 0, "ignore_eos": True, "speculate": False}


def test_a_repeated_prompt_costs_one_row(load, cache_kind, ids):
    model = load(cache_kind)
    first, second = (model.generate(ids(100), **FEW | {"max_tokens": 80}) for _ in range(2))
    assert (first.usage.cached_tokens, second.usage.cached_tokens) == (0, 99)
    assert first.tokens == second.tokens


def test_a_continuation_reuses_the_answer_too(load, cache_kind, ids):
    model = load(cache_kind)
    answer = model.generate(ids(100), **FEW | {"max_tokens": 50}).tokens
    assert model.generate(ids(100) + answer + ids(9), **FEW).usage.cached_tokens == 149


@pytest.mark.parametrize(("name", "template"), [("qwen3", "qwen3"), ("qwen35", "qwen35")])
def test_a_second_turn_does_not_reread_the_conversation(chat_model, name, template):
    model = chat_model(name, template)
    messages = [{"role": "user", "content": "Tell me all about it. " * 10}]
    first = model.chat(messages, reasoning=False, **FEW | {"max_tokens": 50})
    messages += [first.message, {"role": "user", "content": "Go on."}]
    second = model.chat(messages, reasoning=False, **FEW)
    assert second.usage.cached_tokens >= first.usage.prompt_tokens - 20


def test_a_batch_evaluates_its_shared_instruction_once(load, cache_kind, ids, steps):
    prompts = [ids(300) + ids(5, seed) for seed in range(40)]
    load(cache_kind).generate_batch(prompts, **FEW)
    assert steps.n_rows == 300 + 40 * (5 + 3)


def test_sharing_survives_a_cache_that_holds_few_sequences(
    load, cache_kind, ids, steps, monkeypatch
):
    monkeypatch.setattr("skainet.runtime.caches.layout.STATE_BYTES_PER_CONTEXT", 0)
    prompts = [ids(300) + ids(5, seed) for seed in range(40)]
    load(cache_kind, context=400).generate_batch(prompts, **FEW)
    assert steps.n_rows < 3 * 300 + 40 * (5 + 3)


def test_choose_evaluates_an_instruction_once(chat_model, steps):
    model = chat_model()
    instruction = {"role": "system", "content": "Is the review below good or bad? " * 16}
    n_shared = len(model.tokenizer.encode(instruction["content"]))
    assert n_shared >= 300
    n_own = 0
    for number in range(40):
        messages = [instruction, {"role": "user", "content": f"Review {number}"}]
        shares = model.choose(messages, ["good", "bad"])
        assert sum(shares.values()) == pytest.approx(1)
        n_own += len(model.apply_chat_template(messages, reasoning=False)) - n_shared + 8
    assert steps.n_rows <= n_shared + n_own


def test_a_batch_decodes_in_full_steps(model, ids, steps):
    model.generate_batch([ids(20, seed) for seed in range(8)], **FEW)
    assert steps.rows == [[20] * 8] + [[1] * 8] * 3


def test_a_short_request_costs_a_long_conversation_only_its_end(load, ids):
    model = load(context=512)
    model.generate(ids(480), **FEW)
    model.generate(ids(100, seed=1), **FEW)
    assert model.generate(ids(480), **FEW).usage.cached_tokens >= 480 - 100 - PAGE_TOKENS


@pytest.mark.parametrize("name", ["gemma3", "qwen35"])
@pytest.mark.parametrize("lack", [None, "STATE_BYTES_PER_CONTEXT", "RETAINED_BYTES"])
def test_a_tool_loop_does_not_push_out_the_start_of_its_conversation(
    load, ids, name, lack, monkeypatch
):
    if lack:
        monkeypatch.setattr(f"skainet.runtime.caches.layout.{lack}", 0)
    model, start = load(name), ids(200)
    prompt = start[:]
    for number in range(70):
        done = model.generate(prompt, **FEW)
        assert done.usage.cached_tokens >= (len(prompt) - 25 if number else 0)
        prompt += ids(20, number)
    assert model.generate(start + ids(30, 99), **FEW).usage.cached_tokens == 199


def test_each_user_message_finds_the_one_before_its_tool_loop(chat_model, monkeypatch):
    monkeypatch.setattr("skainet.runtime.caches.layout.STATE_BYTES_PER_CONTEXT", 0)
    model, messages, n_before = chat_model("qwen35", "qwen35"), [], 0
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    for turn in range(3):
        messages.append({"role": "user", "content": f"Question {turn}. " * 8})
        usage = model.chat(messages, **FEW).usage
        assert usage.cached_tokens >= n_before - 20
        n_before = usage.prompt_tokens
        for _ in range(6):
            messages += [
                {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "1", "content": "ok"},
            ]
            assert model.chat(messages, **FEW).usage.cached_tokens >= n_before - 20
        messages.append({"role": "assistant", "content": "Done."})


def manager(n_pages, budget_pages, window=None):
    spec = KVCache("kv", 1, 1, window)
    pages = np.zeros((n_pages, *spec.unit_shape), spec.dtype)
    return CacheManager({spec: pages}, budget_pages * pages[0].nbytes)


def evaluated(caches, tokens):
    sequence = caches.open(PrefixKey(), Match())
    for token in tokens:
        assert caches.reserve(sequence, 1)
        sequence.tokens.append(token)
        sequence.slide()
    return sequence


def is_kept(caches, tokens):
    prompt = SimpleNamespace(tokens=tokens, key=PrefixKey())
    return caches.find(prompt, len(tokens)).length == len(tokens)


@pytest.mark.parametrize(("budget", "n_kept"), [(0, 1), (5, 5), (1000, MAX_RETAINED)])
def test_retained_prefixes_are_bounded_and_so_are_the_pages_in_use(budget, n_kept):
    caches, runs, pages = manager(1000, budget), [], set()
    for token in range(100):
        sequence = evaluated(caches, [token] * PAGE_TOKENS)
        runs.append(sequence.tokens[:])
        pages.update(sequence.tables[0].held)
        caches.release(sequence)
    assert [is_kept(caches, run) for run in runs] == [False] * (100 - n_kept) + [True] * n_kept
    assert pages == set(range(n_kept + 1))


def test_the_least_recently_used_prefix_goes_first():
    caches = manager(2, 2)
    old, new = (evaluated(caches, [token] * 5) for token in (1, 2))
    old_tokens, new_tokens = old.tokens[:], new.tokens[:]
    caches.release(old)
    caches.release(new)
    caches.discard(caches.open(PrefixKey(), Match(old, 5)))
    evaluated(caches, [3])
    assert is_kept(caches, old_tokens)
    assert not is_kept(caches, new_tokens)


def test_a_window_holds_only_its_own_pages():
    sequence = evaluated(manager(3, 3, window=40), range(1000))
    assert sequence.reusable(1000) == 1000
    assert sequence.reusable(999) == 999
    assert sequence.reusable(900) == 0
