"""How many sequences run at once on each kind of cache, and what that costs."""

import pytest

import skainet
import tiny
from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
from skainet.graph import StateCache
from skainet.runtime.caches import layout
from skainet.runtime.caches.pools import Pool
from skainet.runtime.memory import untouched_bytes

SHORT = {"max_tokens": 16, "ignore_eos": True, "temperature": 0, "speculate": False}


@pytest.fixture(autouse=True)
def large_states(monkeypatch):
    """As with a real model, the room for snapshots holds only a few states."""
    monkeypatch.setattr(layout, "STATE_BYTES_PER_CONTEXT", 0)


def plan(name, **options):
    return skainet.plan(tiny.model(name, "model.gguf"), context=8192, **options)


@pytest.mark.parametrize(("given", "expected"), [(None, 64), (1, 1), (5, 5), (70, 70)])
def test_so_many_decode_in_one_step(load, cache_kind, ids, steps, given, expected):
    model = load(cache_kind, context=8192, max_sequences=given, threads=1)
    prompts = [ids(36, seed) for seed in range(expected + 2)]
    batch = model.generate_batch(prompts, **SHORT)
    assert max(map(len, steps.rows)) == model.plan.max_sequences == expected
    assert batch[-1].tokens == load(cache_kind).generate(prompts[-1], **SHORT).tokens


@pytest.mark.parametrize("name", ["gemma3", "qwen35"])
def test_the_default_is_what_memory_allows(name):
    few, many = (plan(name, max_sequences=n).total_bytes for n in (1, 64))
    assert few < many
    tight, between, ample = (plan(name, budget=int(n)) for n in (few, many / 0.9, 2 * many))
    assert (tight.total_bytes, tight.max_sequences, tight.fits) == (few, 3, True)
    assert 25 < between.max_sequences < 40
    assert (ample.total_bytes, ample.on_use_bytes, ample.max_sequences) == (many, many - few, 64)


@pytest.mark.parametrize("name", ["gemma3", "qwen35"])
def test_fewer_sequences_are_suggested(name):
    budget = plan(name, max_sequences=20).total_bytes
    asked = plan(name, max_sequences=64, budget=budget)
    first = asked.suggestions[0]
    assert (first.options, first.fits) == ({"max_sequences": 16}, True)
    assert first.saves_bytes == asked.total_bytes - plan(name, max_sequences=16).total_bytes


@pytest.mark.parametrize("given", [None, 64])
def test_room_for_sequences_is_committed_only_if_they_are_asked_for(given):
    prepared = prepare(tiny.model("qwen35", "model.gguf"), context=512, max_sequences=given)
    program, caches = allocate(prepared)
    program.close()
    assert bool(prepared.plan.on_use_bytes) == (given is None)
    untouched = sum(map(untouched_bytes, caches.values()))
    assert untouched == pytest.approx(prepared.plan.on_use_bytes, rel=0.1)


def test_one_user_stays_within_the_committed_states(load, ids, monkeypatch):
    slots, allocate_block = set(), Pool.allocate

    def watched(pool):
        block = allocate_block(pool)
        if pool.parts(0)[0].nbytes in state_sizes:
            slots.add(block)
        return block

    specs = prepare(tiny.model("qwen35", "model.gguf")).cache_layout.specs
    state_sizes = {layout.unit_bytes([spec]) for spec in specs if isinstance(spec, StateCache)}
    monkeypatch.setattr(Pool, "allocate", watched)
    model = load("qwen35", context=8192, threads=1)
    for seed in range(10):
        model.generate(ids(20, seed), **SHORT)
    assert slots == set(range(layout.FEWEST_STATE_SLOTS))


def test_a_batch_keeps_its_prefix_when_many_finish_at_once(load, ids, steps, monkeypatch):
    monkeypatch.setattr(layout, "RETAINED_BYTES", 1)
    prompts = [ids(100) + ids(5, seed) for seed in range(12)]
    load("qwen35", max_sequences=4, threads=1).generate_batch(prompts, **SHORT)
    assert steps.n_rows == 100 + 12 * (5 + 15)


@pytest.mark.parametrize("wrong", [0, -1, 513, 2.5, "8", True])
def test_a_wrong_count_is_refused(wrong):
    with pytest.raises(skainet.ArgumentError, match="max_sequences"):
        plan("llama", max_sequences=wrong)
