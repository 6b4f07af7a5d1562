"""The caches that layers keep between steps. Layers that share a cache name the same object."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

PAGE_TOKENS = 32
MAX_ROLLBACK = 15
"""The most rows that a recurrent state can take back. Their inputs are about half its size."""
CACHE_BLOCK = 32
"""The columns of a head that share a scale in a Q8_0 cache. The last block may have fewer."""

KVType = Literal["F16", "Q8_0"]


@dataclass(frozen=True, eq=False)
class KVCache:
    """Keys and values in pages of `PAGE_TOKENS` positions, which sequences can share.

    Position p of a sequence lies in slot p % PAGE_TOKENS of page table[p // PAGE_TOKENS]. Caches
    with the same `window` form a pool: they have the same number of pages and the same tables.
    Slots that a sequence has not written hold arbitrary bits.
    """

    name: str
    n_kv_heads: int
    head_dim: int
    window: int | None = None
    """A query at position p sees the positions p - window < q <= p; None means all up to p."""
    encoding: KVType = "F16"
    """In Q8_0, a block's scale is its largest magnitude / 127 as an F16, and each code is the
    nearest integer to the value / that scale, from -127 to 127."""

    @property
    def is_quantized(self) -> bool:
        return self.encoding == "Q8_0"

    @cached_property
    def quantized(self) -> "KVCache":
        """This cache in Q8_0. It is always the same object, so layers still share it."""
        return self if self.is_quantized else replace(self, encoding="Q8_0")

    @property
    def dtype(self) -> str:
        return "int8" if self.is_quantized else "float16"

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """One page: for each head, its keys and then its values, each followed by any scales."""
        scale_bytes = 2 * -(-self.head_dim // CACHE_BLOCK) if self.is_quantized else 0
        return (self.n_kv_heads, 2, PAGE_TOKENS * (self.head_dim + scale_bytes))

    def keys(self, pages: NDArray[Any]) -> NDArray[Any]:
        """A view, (page, head, head_dim, slot): transposed, so that a vector spans positions."""
        return self._items(pages)[:, :, 0].reshape(-1, self.n_kv_heads, self.head_dim, PAGE_TOKENS)

    def values(self, pages: NDArray[Any]) -> NDArray[Any]:
        """A view, (page, head, slot, head_dim)."""
        return self._items(pages)[:, :, 1].reshape(-1, self.n_kv_heads, PAGE_TOKENS, self.head_dim)

    def scales(self, pages: NDArray[Any]) -> NDArray[np.float16]:
        """For Q8_0, whose keys and values are codes: a view, (page, head, 2, block, slot)."""
        scales = pages[..., PAGE_TOKENS * self.head_dim :].view(np.float16)
        return scales.reshape(*pages.shape[:3], -1, PAGE_TOKENS)

    def _items(self, pages: NDArray[Any]) -> NDArray[Any]:
        return pages[..., : PAGE_TOKENS * self.head_dim]


@dataclass(frozen=True, eq=False)
class StateCache:
    """A recurrent state in F32, one slot for each sequence. Position 0 starts from zeros.

    The state leaves out a sequence's tentative rows, so that they can be taken back. Their inputs
    follow it in the slot, in a log from which the next step replays those that were accepted.
    """

    name: str
    shape: tuple[int, ...]
    log_width: int = 0
    """The width of the op's inputs that change the state, side by side. The builder sets it."""

    dtype: ClassVar[str] = "float32"

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """One slot: the state, and then the log."""
        return (math.prod(self.shape) + MAX_ROLLBACK * self.log_width,)

    def state(self, slot: NDArray[Any]) -> NDArray[np.float32]:
        """A view, of `shape`."""
        return slot[: math.prod(self.shape)].reshape(self.shape)

    def log(self, slot: NDArray[Any]) -> NDArray[np.float32]:
        """A view, (position % MAX_ROLLBACK, log_width)."""
        return slot[math.prod(self.shape) :].reshape(MAX_ROLLBACK, self.log_width)


CacheSpec = KVCache | StateCache
