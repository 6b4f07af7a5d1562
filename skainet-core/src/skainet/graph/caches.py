"""The caches that layers keep between steps. Layers that share a cache name the same object."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

PAGE_TOKENS = 32


@dataclass(frozen=True, eq=False)
class KVCache:
    """Keys and values in F16 pages of `PAGE_TOKENS` positions, which sequences can share.

    Position p of a sequence lies in slot p % PAGE_TOKENS of page table[p // PAGE_TOKENS]. Caches
    with the same `window` form a pool: they have the same number of pages and the same tables.
    Slots that a sequence has not written hold arbitrary bits.
    """

    name: str
    n_kv_heads: int
    head_dim: int
    window: int | None = None
    """A query at position p sees the positions p - window < q <= p; None means all up to p."""

    dtype: ClassVar[str] = "float16"

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """One page: for each head, its keys and then its values."""
        return (self.n_kv_heads, 2, PAGE_TOKENS * self.head_dim)

    def keys(self, pages: NDArray[Any]) -> NDArray[np.float16]:
        """A view, (page, head, head_dim, slot): transposed, so that a vector spans positions."""
        return pages[:, :, 0].reshape(-1, self.n_kv_heads, self.head_dim, PAGE_TOKENS)

    def values(self, pages: NDArray[Any]) -> NDArray[np.float16]:
        """A view, (page, head, slot, head_dim)."""
        return pages[:, :, 1].reshape(-1, self.n_kv_heads, PAGE_TOKENS, self.head_dim)


@dataclass(frozen=True, eq=False)
class StateCache:
    """A recurrent state in F32, one slot for each sequence. It cannot roll back.

    A row at position 0 starts from zeros, whatever its slot holds.
    """

    name: str
    unit_shape: tuple[int, ...]

    dtype: ClassVar[str] = "float32"


CacheSpec = KVCache | StateCache
