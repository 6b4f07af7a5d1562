"""What one sequence holds of one pool: a table of pages, or a slot of recurrent state."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from typing import Self

from skainet.graph import PAGE_TOKENS
from skainet.runtime.caches.layout import pages_for
from skainet.runtime.caches.pools import Pool


class Holding(ABC):
    """Units are shared freely, and copied when a sequence is about to write to a shared one."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.units = array("i")
        self._first = 0  # the units before this one have been given back

    @property
    def held(self) -> Sequence[int]:
        return self.units[self._first :]

    @abstractmethod
    def can_resume(self, position: int, length: int) -> bool:
        """Whether a sequence of `length` tokens holds what a row at `position` needs."""

    @abstractmethod
    def _index(self, position: int) -> int:
        """Which of `units` a row at `position` writes."""

    def _count(self, length: int) -> int:
        return self._index(length - 1) + 1 if length else 0

    def _writes_shared(self, start: int) -> bool:
        index = self._index(start)
        return index < len(self.units) and self.pool.is_shared(self.units[index])

    def needs(self, start: int, end: int) -> int:
        """How many free units it takes to write the positions from `start` to `end`."""
        return max(0, self._count(end) - len(self.units)) + self._writes_shared(start)

    def reserve(self, start: int, end: int) -> None:
        if self._writes_shared(start):
            index = self._index(start)
            self.units[index] = self.pool.unshare(self.units[index])
        while len(self.units) < self._count(end):
            self.units.append(self.pool.take())

    def share_from(self, other: Self, length: int) -> None:
        """Hold what `other` has of its first `length` positions."""
        self.units, self._first = other.units[: self._count(length)], other._first
        self.pool.share(self.held)

    def truncate(self, length: int) -> None:
        count = self._count(length)
        self.pool.drop(self.units[max(count, self._first) :])
        del self.units[count:]
        self._first = min(self._first, count)


class PageTable(Holding):
    """`units` are the pages from position 0 on. Those behind the window are stale numbers."""

    def __init__(self, pool: Pool, window: int | None) -> None:
        super().__init__(pool)
        self.window = window

    def _index(self, position: int) -> int:
        return position // PAGE_TOKENS

    def _count(self, length: int) -> int:
        return pages_for(length)

    def _first_seen_from(self, position: int) -> int:
        return self._index(max(0, position - self.window + 1)) if self.window else 0

    def can_resume(self, position: int, length: int) -> bool:
        return self._first_seen_from(position) >= self._first

    def slide(self, length: int) -> None:
        """Give back the pages that no row from position `length` on will see."""
        first = self._first_seen_from(length)
        if first > self._first:
            self.pool.drop(self.units[self._first : first])
            self._first = first


class StateSlot(Holding):
    """`units` is the one slot that sums up every token so far."""

    def _index(self, position: int) -> int:
        return 0

    def can_resume(self, position: int, length: int) -> bool:
        return position == length
