"""Hands out sequences, and keeps finished ones for as long as nobody needs their memory."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from skainet.graph import PAGE_TOKENS, CacheSpec, KVCache
from skainet.runtime.caches.pools import Pool
from skainet.runtime.caches.sequences import CachedSequence, Tokens, common_length

MOST_RETAINED = 64
"""Every new request is compared with each retained prefix."""


class Match(NamedTuple):
    """What the caches have of a prompt."""

    source: CachedSequence | None
    reusable: int
    common: int
    """The longest prefix that was seen before, even if a window or a state has moved past it."""


class CacheManager:
    """The pools of one model, and the prefixes retained in them. For one thread at a time."""

    def __init__(self, arrays: Mapping[CacheSpec, NDArray[Any]], retained_bytes: int) -> None:
        paged: dict[int | None, list[NDArray[Any]]] = {}
        states: list[NDArray[Any]] = []
        for spec, array in arrays.items():
            if isinstance(spec, KVCache):
                paged.setdefault(spec.window, []).append(array)
            else:
                states.append(array)
        self._pages = {window: Pool(group) for window, group in paged.items()}
        self._states = Pool(states) if states else None
        self._budget = retained_bytes
        self._retained: list[CachedSequence] = []  # the least recently used first
        self.can_roll_back = not states
        """Whether the rows of the latest step can be taken back."""
        self.keeps_everything = self.can_roll_back and not any(paged)
        """Whether every prefix of a sequence stays reusable, so that snapshots are of no use."""

    def find(self, tokens: Tokens, most: int, running: Iterable[CachedSequence] = ()) -> Match:
        """The retained or running sequence that covers most of the first `most` tokens."""
        source, best, longest = None, 0, 0
        for sequence in (*reversed(self._retained), *running):
            common = min(common_length(tokens, sequence.tokens), most)
            longest = max(longest, common)
            if common > best and (reusable := sequence.reusable(common)) > best:
                source, best = sequence, reusable
        return Match(source, best, longest)

    def open(self, source: CachedSequence | None, length: int) -> CachedSequence:
        """A sequence that starts as the first `length` tokens of `source`, or empty."""
        sequence = CachedSequence(self._pages, self._states)
        if source is not None:
            sequence.share_from(source, length)
            if source in self._retained and 2 * length >= len(source):  # not just a shared greeting
                self._retained.remove(source)
                self._retained.append(source)
        return sequence

    def reserve(
        self,
        sequence: CachedSequence,
        n_rows: int,
        horizon: int = 0,
        spare: CachedSequence | None = None,
    ) -> bool:
        """`sequence.reserve`, at the expense of any retained prefix but `spare`."""
        while lacking := sequence.reserve(n_rows, horizon):
            oldest = next((kept for kept in self._retained if kept is not spare), None)
            if oldest is None:
                return False
            self._shorten(oldest, lacking * PAGE_TOKENS if self.keeps_everything else len(oldest))
        return True

    def retain(self, sequence: CachedSequence) -> None:
        """Take over a sequence that will not be written again."""
        sequence.truncate(len(sequence))
        if not sequence.tokens:
            return
        for kept in self._retained[:]:
            can_cover = self.keeps_everything or len(kept) == len(sequence)
            if can_cover and common_length(kept.tokens, sequence.tokens) == len(kept):
                self._shorten(kept, len(kept))
        self._retained.append(sequence)
        for kept in self._retained[: -self._n_affordable()]:
            self._shorten(kept, len(kept))

    def clear(self) -> None:
        while self._retained:
            self._retained.pop().truncate(0)

    def _shorten(self, kept: CachedSequence, n_tokens: int) -> None:
        kept.truncate(max(0, len(kept) - n_tokens))
        if not kept.tokens:
            self._retained.remove(kept)

    def _n_affordable(self) -> int:
        """How many of the latest prefixes fit the budget.

        The latest conversation, with its snapshot, always stays: its memory is in use already.
        """
        seen: dict[Pool, set[int]] = {}
        latest = self._retained[-MOST_RETAINED:]
        for count, kept in enumerate(reversed(latest)):
            for holding in kept.holdings:
                seen.setdefault(holding.pool, set()).update(holding.held)
            if sum(pool.unit_bytes * len(units) for pool, units in seen.items()) > self._budget:
                return max(count, 1 if self.keeps_everything else 2)
        return len(latest)
