"""The blocks that one sequence holds of one pool: a table of pages, or a recurrent state's slot."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from typing import Self

from skainet.graph import PAGE_TOKENS
from skainet.runtime.caches.layout import pages_for
from skainet.runtime.caches.pools import Pool


class BlockTable(ABC):
    """Maps a sequence's positions to blocks, which are shared freely and copied on write."""

    keeps_every_position = False
    """Whether it grows with the sequence and gives nothing back, as full attention needs."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.blocks = array("i")
        self._first = 0  # the blocks before this one have been released

    @property
    def held(self) -> Sequence[int]:
        return self.blocks[self._first :]

    @abstractmethod
    def can_resume(self, position: int, settled: int) -> bool:
        """Whether it holds what a row at `position` needs, with rows from `settled` tentative."""

    @abstractmethod
    def _index(self, position: int) -> int:
        """Which of `blocks` a row at `position` writes."""

    def _count(self, length: int) -> int:
        return self._index(length - 1) + 1 if length else 0

    def needed_at(self, length: int) -> range:
        """Which of `blocks` it takes to resume after `length` tokens."""
        return range(self._count(length))

    def end_of(self, index: int, length: int) -> int:
        """Up to which position a sequence of `length` tokens has written one of `blocks`."""
        return length

    def allocate_for(self, length: int) -> None:
        """Take the further blocks that are `needed_at` a length, for the caller to fill."""
        self._first = self.needed_at(length).start
        self.blocks.extend([0] * (self._first - len(self.blocks)))
        while len(self.blocks) < self._count(length):
            self.blocks.append(self.pool.allocate())

    def _writes_shared(self, start: int) -> bool:
        index = self._index(start)
        return index < len(self.blocks) and self.pool.is_shared(self.blocks[index])

    def n_needed(self, start: int, end: int) -> int:
        """How many free blocks it takes to write the positions from `start` to `end`."""
        return max(0, self._count(end) - len(self.blocks)) + self._writes_shared(start)

    def reserve(self, start: int, end: int) -> None:
        """Make the positions from `start` to `end` writable. The pool must have the blocks."""
        if self._writes_shared(start):
            index = self._index(start)
            self.blocks[index] = self.pool.copy_on_write(self.blocks[index])
        while len(self.blocks) < self._count(end):
            self.blocks.append(self.pool.allocate())

    def share_from(self, source: Self, length: int) -> None:
        """Hold what `source` has of its first `length` positions."""
        self.blocks, self._first = source.blocks[: self._count(length)], source._first
        self.pool.share(self.held)

    def truncate(self, length: int) -> None:
        count = self._count(length)
        self.pool.release(self.blocks[max(count, self._first) :])
        del self.blocks[count:]
        self._first = min(self._first, count)


class PageTable(BlockTable):
    """The KV pages from position 0 on. Entries behind a sliding window are stale numbers."""

    def __init__(self, pool: Pool, window: int | None) -> None:
        super().__init__(pool)
        self.window = window
        self.keeps_every_position = not window

    def _index(self, position: int) -> int:
        return position // PAGE_TOKENS

    def _count(self, length: int) -> int:
        return pages_for(length)

    def _first_seen_from(self, position: int) -> int:
        return self._index(max(0, position - self.window + 1)) if self.window else 0

    def can_resume(self, position: int, settled: int) -> bool:
        return self._first_seen_from(position) >= self._first

    def needed_at(self, length: int) -> range:
        return range(self._first_seen_from(length), self._count(length))

    def end_of(self, index: int, length: int) -> int:
        return min((index + 1) * PAGE_TOKENS, length)

    def slide(self, length: int) -> None:
        """Release the pages that no row from position `length` on will see."""
        first = self._first_seen_from(length)
        if first > self._first:
            self.pool.release(self.blocks[self._first : first])
            self._first = first


class StateSlot(BlockTable):
    """The one slot of recurrent state, which sums up every token but the tentative ones."""

    def _index(self, position: int) -> int:
        return 0

    def can_resume(self, position: int, settled: int) -> bool:
        return position >= settled
