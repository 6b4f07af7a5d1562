from types import SimpleNamespace

import pytest

from skainet.graph import PAGE_TOKENS, KVCache, Limits, StateCache
from skainet.runtime.caches.layout import RETAINED_BYTES, CacheLayout


def layout_of(*specs, context, cache_tokens=None, committed=False, **room):
    graph = SimpleNamespace(caches=specs)
    return CacheLayout.for_decoder(
        graph, Limits(context), cache_tokens or context, committed=committed, **room
    )


@pytest.mark.parametrize("context", [1, 31, 32, 33, 700, 4096])
@pytest.mark.parametrize("window", [None, 1, 16, 33, 512, 100_000])
def test_every_step_of_one_sequence_fits_with_a_page_to_spare(context, window):
    layout = layout_of(KVCache("kv", 1, 8, window), context=context)
    for start in range(context):
        oldest = max(0, start - window + 1) if window else 0
        newest = min(start + Limits(context).rows, context) - 1
        assert newest // PAGE_TOKENS - oldest // PAGE_TOKENS + 1 < layout.pages[window]


def test_a_window_pool_does_not_grow_with_the_context():
    specs = KVCache("full", 1, 8), KVCache("window", 1, 8, 512)
    short, long = (layout_of(*specs, context=context).pages for context in (8192, 131072))
    assert short[512] == long[512] < short[None] < long[None]


def test_state_slots_are_bounded_in_number_and_in_bytes():
    assert layout_of(KVCache("kv", 1, 8), context=64).state_slots == 0
    assert layout_of(StateCache("small", (2, 64)), context=1 << 20).state_slots == 128
    assert layout_of(StateCache("huge", (1 << 25,)), context=1 << 20).state_slots == 4


@pytest.mark.parametrize(("n_spare", "expected"), [(-9, 3), (0.9, 3), (1, 4), (20, 23), (999, 64)])
def test_spare_memory_goes_to_more_sequences_and_is_not_committed(n_spare, expected):
    spec, slot_bytes = StateCache("huge", (1 << 25,)), 4 << 25
    layout = layout_of(spec, context=4096, committed=True, spare_bytes=n_spare * slot_bytes)
    assert (layout.sequences, layout.state_slots) == (expected, expected + 1)
    assert layout.committed_bytes == 4 * slot_bytes


def test_only_a_committed_pool_may_be_retained_whole():
    spec = KVCache("kv", 8, 128)
    assert layout_of(spec, context=1 << 20).retained_bytes == RETAINED_BYTES
    committed = layout_of(spec, context=1 << 20, committed=True)
    assert committed.retained_bytes == committed.nbytes > RETAINED_BYTES


@pytest.mark.parametrize("committed", [False, True])
def test_allocation_is_what_was_planned(committed):
    specs = KVCache("full", 2, 8), KVCache("window", 1, 16, 40), StateCache("state", (3, 5))
    layout = layout_of(*specs, context=2000, committed=committed)
    arrays = layout.allocate()
    assert sum(array.nbytes for array in arrays.values()) == layout.nbytes
    for spec in specs:
        assert (arrays[spec].shape[1:], arrays[spec].dtype) == (spec.unit_shape, spec.dtype)
        assert not arrays[spec].any()


def test_an_encoders_pool_holds_a_step_of_sequences_that_each_end_mid_page():
    limits = Limits(512)
    graph = SimpleNamespace(caches=(KVCache("kv", 1, 8),))
    worst = [1] * (limits.sequences - 1) + [limits.rows - limits.sequences + 1]
    pages = CacheLayout.for_encoder(graph, limits, committed=False).pages[None]
    assert pages >= sum(-(-length // PAGE_TOKENS) for length in worst)
