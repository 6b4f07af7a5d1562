"""How many pages and state slots a model's caches get. The plan and the allocation both use it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.graph import PAGE_TOKENS, CacheSpec, Graph, KVCache, Limits, StateCache
from skainet.runtime.memory import commit, reserve

WINDOWS_PER_CONTEXT = 4
"""A window pool holds this many windows for each whole context that `cache_tokens` holds."""
STATE_BYTES_PER_CONTEXT = 128_000_000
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


def _pool_pages(window: int | None, limits: Limits, cache_tokens: int) -> int:
    whole = pages_for(cache_tokens) + 1  # the spare takes a copy of a shared page before a write
    if window is None:
        return whole
    n_windows = WINDOWS_PER_CONTEXT * math.ceil(cache_tokens / limits.context)
    # A window, like a step's rows, can begin in the middle of a page.
    return min(whole, n_windows * (pages_for(window) + 1) + pages_for(limits.rows) + 1)


def _state_slots(graph: Graph, limits: Limits, cache_tokens: int) -> int:
    slot_bytes = unit_bytes(spec for spec in graph.caches if isinstance(spec, StateCache))
    if not slot_bytes:
        return 0
    affordable = STATE_BYTES_PER_CONTEXT * cache_tokens // limits.context // slot_bytes
    return max(FEWEST_STATE_SLOTS, min(affordable, 2 * limits.sequences))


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
    committed: bool
    """Whether all of it is resident from the start, rather than from its first use."""

    @classmethod
    def for_decoder(
        cls, graph: Graph, limits: Limits, cache_tokens: int, *, committed: bool
    ) -> "CacheLayout":
        pages = {window: _pool_pages(window, limits, cache_tokens) for window in _pools(graph)}
        return cls(graph.caches, pages, _state_slots(graph, limits, cache_tokens), committed)

    @classmethod
    def for_encoder(cls, graph: Graph, limits: Limits, *, committed: bool) -> "CacheLayout":
        """The pages of one step, in which each sequence starts a new page."""
        n_pages = pages_for(limits.rows) + limits.sequences
        return cls(graph.caches, dict.fromkeys(_pools(graph), n_pages), 0, committed)

    def units(self, spec: CacheSpec) -> int:
        """How many pages or slots a cache has."""
        return self.pages[spec.window] if isinstance(spec, KVCache) else self.state_slots

    @property
    def nbytes(self) -> int:
        return sum(self.units(spec) * unit_bytes([spec]) for spec in self.specs)

    @property
    def retained_bytes(self) -> int:
        """The budget of the prefixes that finished sequences leave behind."""
        return self.nbytes if self.committed else min(self.nbytes, RETAINED_BYTES)

    def allocate(self) -> dict[CacheSpec, NDArray[Any]]:
        """Allocate each cache, zeroed, as (pages or slots, *unit_shape)."""
        return {spec: self._allocate(spec) for spec in self.specs}

    def _allocate(self, spec: CacheSpec) -> NDArray[Any]:
        units = self.units(spec)
        block = reserve(units * unit_bytes([spec]), spec.name, huge_pages=self.committed)
        if self.committed:
            commit(block)
        return block.view(spec.dtype).reshape(units, *spec.unit_shape)
