"""Pages and state slots, counted so that sequences can share them."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray


class Pool:
    """The units of some caches that are numbered alike: unit i is row i of each array.

    The lowest free unit is handed out first, so memory that is committed on use stays small.
    """

    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        self._arrays = arrays
        self._holders: list[int] = []  # for each unit that has ever been taken
        self._returned: list[int] = []  # a heap
        self.unit_bytes = sum(array[0].nbytes for array in arrays)

    @property
    def n_used(self) -> int:
        return len(self._holders) - len(self._returned)

    @property
    def n_free(self) -> int:
        return len(self._arrays[0]) - self.n_used

    def is_shared(self, unit: int) -> bool:
        return self._holders[unit] > 1

    def take(self) -> int:
        """A free unit, of which there must be one. Its contents are arbitrary."""
        if self._returned:
            unit = heapq.heappop(self._returned)
            self._holders[unit] = 1
            return unit
        self._holders.append(1)
        return len(self._holders) - 1

    def share(self, units: Iterable[int]) -> None:
        for unit in units:
            self._holders[unit] += 1

    def drop(self, units: Iterable[int]) -> None:
        for unit in units:
            self._holders[unit] -= 1
            if not self._holders[unit]:
                heapq.heappush(self._returned, unit)

    def unshare(self, unit: int) -> int:
        """Trade a hold on a shared unit for a copy of it that may be written."""
        copy = self.take()
        for array in self._arrays:
            array[copy] = array[unit]
        self.drop([unit])
        return copy
