"""How many pages and state slots a model's caches get. The plan and the allocation both use it."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.graph import PAGE_TOKENS, CacheSpec, Graph, KVCache, Limits, StateCache
from skainet.runtime.memory import commit, reserve

WINDOWS_PER_CONTEXT = 4
"""The fewest windows in a window pool, for each whole context that `cache_tokens` holds."""
STATE_BYTES_PER_CONTEXT = 128_000_000
"""What states may take likewise, so that even one sequence has room for its snapshots."""
MOST_STATE_SNAPSHOTS = 64
FEWEST_STATE_SLOTS = 4
RETAINED_BYTES = 256_000_000
"""What finished sequences may keep, for later prompts to reuse, of a pool that is not committed."""


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def unit_bytes(specs: Iterable[CacheSpec]) -> int:
    """The size of one page or slot in each of these caches together."""
    return sum(math.prod(spec.unit_shape) * np.dtype(spec.dtype).itemsize for spec in specs)


def _pools(graph: Graph) -> set[int | None]:
    return {spec.window for spec in graph.caches if isinstance(spec, KVCache)}


def _pool_pages(window: int | None, limits: Limits, cache_tokens: int, n_sequences: int) -> int:
    whole = pages_for(cache_tokens) + 1  # the spare takes a copy of a shared page before a write
    if window is None:
        return whole
    n_windows = WINDOWS_PER_CONTEXT * math.ceil(cache_tokens / limits.context)
    n_windows = max(n_windows, n_sequences + 1)  # the spare holds a prefix that they share
    # A window, like a step's rows, can begin in the middle of a page.
    return min(whole, n_windows * (pages_for(window) + 1) + pages_for(limits.rows) + 1)


def _state_slots(graph: Graph, limits: Limits, cache_tokens: int, n_sequences: int) -> int:
    slot_bytes = unit_bytes(spec for spec in graph.caches if isinstance(spec, StateCache))
    if not slot_bytes:
        return 0
    affordable = STATE_BYTES_PER_CONTEXT * cache_tokens // limits.context // slot_bytes
    wanted = limits.sequences + MOST_STATE_SNAPSHOTS
    return max(FEWEST_STATE_SLOTS, min(affordable, wanted), n_sequences + 1)


@dataclass(frozen=True)
class CacheLayout:
    """The sizes of a model's caches.

    Any one sequence of the whole context fits, with a page to spare in each pool.
    """

    specs: tuple[CacheSpec, ...]
    pages: Mapping[int | None, int]
    """The size of each pool, by window."""
    state_slots: int
    """How many recurrent states it holds, for running sequences and snapshots together."""
    sequences: int
    """How many running sequences can each have a state and whole windows."""
    least_units: Mapping[CacheSpec, int]
    """The pages or slots that each cache has without the room for further sequences."""
    committed: bool
    """Whether those are resident from the start, rather than from their first use."""

    @classmethod
    def for_decoder(
        cls,
        graph: Graph,
        limits: Limits,
        cache_tokens: int,
        *,
        committed: bool,
        n_sequences: int = 1,
        spare_bytes: float = 0,
    ) -> "CacheLayout":
        """Room for `n_sequences`, and for as many more as `spare_bytes` hold, up to the limit.

        The room for those is never committed.
        """

        def sized(n: int) -> "CacheLayout":
            pages = {w: _pool_pages(w, limits, cache_tokens, n) for w in _pools(graph)}
            return cls(
                graph.caches, pages, _state_slots(graph, limits, cache_tokens, n), n, {}, committed
            )

        counts = range(min(n_sequences, limits.sequences), limits.sequences + 1)
        least = sized(counts[0])
        room = least.nbytes + max(0, spare_bytes)
        most = sized(counts[bisect_right(counts, room, key=lambda n: sized(n).nbytes) - 1])
        return replace(most, least_units={spec: least.units(spec) for spec in graph.caches})

    @classmethod
    def for_encoder(cls, graph: Graph, limits: Limits, *, committed: bool) -> "CacheLayout":
        """The pages of one step, in which each sequence starts a new page."""
        n_pages = pages_for(limits.rows) + limits.sequences
        pages, units = dict.fromkeys(_pools(graph), n_pages), dict.fromkeys(graph.caches, n_pages)
        return cls(graph.caches, pages, 0, limits.sequences, units, committed)

    def units(self, spec: CacheSpec) -> int:
        """How many pages or slots a cache has."""
        return self.pages[spec.window] if isinstance(spec, KVCache) else self.state_slots

    @property
    def nbytes(self) -> int:
        return sum(self.units(spec) * unit_bytes([spec]) for spec in self.specs)

    @property
    def committed_bytes(self) -> int:
        return sum(self._committed_units(spec) * unit_bytes([spec]) for spec in self.specs)

    def _committed_units(self, spec: CacheSpec) -> int:
        return self.least_units[spec] if self.committed else 0

    @property
    def retained_bytes(self) -> int:
        """The budget of the prefixes that finished sequences leave behind."""
        return self.nbytes if self.committed else min(self.nbytes, RETAINED_BYTES)

    def allocate(self, *, for_pools: bool = False) -> dict[CacheSpec, NDArray[Any]]:
        """Allocate each cache, zeroed, as (pages or slots, *unit_shape).

        `for_pools`, a page or a slot may be used only once a `Pool` has handed it out.
        """
        return {spec: self._allocate(spec, for_pools) for spec in self.specs}

    def _allocate(self, spec: CacheSpec, for_pools: bool) -> NDArray[Any]:
        units, n_committed = self.units(spec), self._committed_units(spec)
        nbytes = units * unit_bytes([spec])
        block = reserve(nbytes, spec.name, huge_pages=n_committed == units, claimed=not for_pools)
        if n_committed:
            commit(block[: n_committed * unit_bytes([spec])])
        return block.view(spec.dtype).reshape(units, *spec.unit_shape)
