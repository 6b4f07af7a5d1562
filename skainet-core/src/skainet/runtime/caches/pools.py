"""Blocks (KV pages or state slots) with reference counts, so that sequences can share them."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.runtime.memory import claim
from skainet.tensors import Bytes


class Pool:
    """The blocks of some caches that are numbered alike: block i is row i of each array.

    The lowest free block is handed out first, so memory that is committed on use stays small.
    """

    def __init__(self, arrays: Sequence[NDArray[Any]], n_least: int | None = None) -> None:
        """Hand out only `n_least` blocks until it is widened; by default, all of them."""
        self._arrays = arrays
        self._ref_counts: list[int] = []  # for each block that has ever been allocated
        self._freed: list[int] = []  # a heap
        self.n_blocks = self._n_least = n_least or len(arrays[0])
        self.block_bytes = sum(array[0].nbytes for array in arrays)

    @property
    def n_used(self) -> int:
        return len(self._ref_counts) - len(self._freed)

    @property
    def n_free(self) -> int:
        return self.n_blocks - self.n_used

    def widen_for(self, n_sequences: int) -> None:
        """Offer each running sequence as many blocks as the first, as far as the arrays go.

        So the prefixes of a single user never fill the room that is meant for many.
        """
        self.n_blocks = max(self.n_blocks, min(n_sequences * self._n_least, len(self._arrays[0])))

    def is_shared(self, block: int) -> bool:
        return self._ref_counts[block] > 1

    def parts(self, block: int) -> list[Bytes]:
        """Views of a block's bytes, one in each array."""
        return [array[block].reshape(-1).view(np.uint8) for array in self._arrays]

    def allocate(self) -> int:
        """Take a free block, of which there must be one. Its contents are arbitrary."""
        if self._freed:
            block = heapq.heappop(self._freed)
            self._ref_counts[block] = 1
            return block
        block = len(self._ref_counts)
        claim(array[block : block + 1] for array in self._arrays)
        self._ref_counts.append(1)
        return block

    def share(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self._ref_counts[block] += 1

    def release(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self._ref_counts[block] -= 1
            if not self._ref_counts[block]:
                heapq.heappush(self._freed, block)

    def copy_on_write(self, block: int) -> int:
        """Release a shared block, and return a private copy of it."""
        copy = self.allocate()
        for array in self._arrays:
            array[copy] = array[block]
        self.release([block])
        return copy
