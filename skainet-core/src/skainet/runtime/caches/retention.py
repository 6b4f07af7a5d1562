"""Finished sequences and snapshots, kept for later prompts until their memory is needed."""

from collections.abc import Iterator

from skainet.graph import PAGE_TOKENS
from skainet.runtime.caches.pools import Pool
from skainet.runtime.caches.prefixes import shared_length, start_alike
from skainet.runtime.caches.sequences import CachedSequence

MAX_RETAINED = 64
"""Every new request is compared with each retained prefix."""
_PER_CONVERSATION = 4
"""The prefixes kept for one: its end, its history's end, and its first and its latest turn."""


class RetainedPrefixes:
    """An LRU cache of sequences. With `uses_snapshots`, a sequence is of use only whole."""

    def __init__(self, budget_bytes: int, *, uses_snapshots: bool) -> None:
        self._budget, self._uses_snapshots = budget_bytes, uses_snapshots
        self._kept: list[CachedSequence] = []  # the least recently used first

    def __iter__(self) -> Iterator[CachedSequence]:
        return reversed(self._kept)

    def add(self, sequence: CachedSequence) -> None:
        """Take over a sequence that will not be written again, in place of any that it covers."""
        for kept in self._kept[:]:
            can_cover = not self._uses_snapshots or len(kept.tokens) == len(sequence.tokens)
            if can_cover and _is_prefix(kept, sequence):
                if kept.turn_start == len(sequence):
                    sequence.turn_start = kept.turn_start
                self._drop(kept)
        self._touch_turn_starts(sequence)
        for kept in self._kept[:]:  # many may finish at once, while more of their batch wait
            if _is_batch_prefix(kept, sequence):
                self._touch(kept)
        self._kept.append(sequence)
        for kept in self._kept[: -self._n_affordable()]:
            self._drop(kept)

    def note_reuse(self, source: CachedSequence, sequence: CachedSequence) -> None:
        """Count `source` as used by `sequence`, if that reuses at least half of it."""
        if source in self._kept and 2 * len(sequence) >= len(source):
            self._touch(source)
        self._touch_turn_starts(sequence)

    def evict(self, n_blocks: int, last_resort: CachedSequence | None) -> bool:
        """Give up the end of the oldest prefix, or all of it. False if none is left."""

        def is_spared(kept: CachedSequence) -> tuple[bool, bool]:
            return kept is last_resort, _is_batch_prefix(kept, self._kept[-1])

        oldest = min(self._kept, key=is_spared, default=None)
        if oldest is not None:
            self._shorten(oldest, len(oldest) if self._uses_snapshots else n_blocks * PAGE_TOKENS)
        return oldest is not None

    def clear(self) -> None:
        while self._kept:
            self._kept.pop().truncate(0)

    def _touch(self, kept: CachedSequence) -> None:
        self._kept.remove(kept)
        self._kept.append(kept)

    def _touch_turn_starts(self, sequence: CachedSequence) -> None:
        """Count the snapshots at a conversation's first and latest turn as used.

        A tool loop resumes from neither. But at the user's next message many templates rewrite the
        loop, to drop its reasoning, and the conversation then resumes from before it.
        """
        if not self._uses_snapshots:
            return
        starts = [
            k for k in self._kept if k.turn_start == len(k.tokens) and _is_prefix(k, sequence)
        ]
        if starts:
            self._touch(min(starts, key=len))
            self._touch(max(starts, key=len))

    def _drop(self, kept: CachedSequence) -> None:
        self._shorten(kept, len(kept))

    def _shorten(self, kept: CachedSequence, n_tokens: int) -> None:
        kept.truncate(max(0, len(kept) - n_tokens))
        if not kept.tokens:
            self._kept.remove(kept)

    def _n_affordable(self) -> int:
        """How many of the latest prefixes fit the budget.

        The latest conversation always stays: its memory is in use already.
        """
        latest = self._kept[: -MAX_RETAINED - 1 : -1]
        if sum(t.pool.block_bytes * t.pool.n_used for t in latest[0].tables) <= self._budget:
            return len(latest)
        seen: dict[Pool, set[int]] = {}
        for count, kept in enumerate(latest):
            for table in kept.tables:
                seen.setdefault(table.pool, set()).update(table.held)
            is_over = sum(p.block_bytes * len(blocks) for p, blocks in seen.items()) > self._budget
            is_exempt = not count or (count < _PER_CONVERSATION and _is_prefix(kept, latest[0]))
            if is_over and not is_exempt:
                return count
        return len(latest)


def _is_batch_prefix(short: CachedSequence, long: CachedSequence) -> bool:
    return short.awaited_length == len(short.tokens) and _is_prefix(short, long)


def _is_prefix(short: CachedSequence, long: CachedSequence) -> bool:
    n = len(short.tokens)
    return start_alike(short.tokens, long.tokens, n) and shared_length(short, long, n) == n
