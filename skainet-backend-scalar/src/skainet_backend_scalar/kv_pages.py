"""Writes keys and values to a cache's pages and reads them back, as (position, head, column)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.graph import KVCache
from skainet.graph.caches import CACHE_BLOCK
from skainet.tensors import Floats, Ints


def _saturated(x: Floats) -> Floats:
    largest = np.finfo(np.float16).max
    return np.where(np.isfinite(x), np.clip(x, -largest, largest), np.float32("nan"))


def _for_each_column(scales: NDArray[np.float16], head_dim: int) -> Floats:
    return np.repeat(scales.astype(np.float32), CACHE_BLOCK, axis=-1)[..., :head_dim]


def write(cache: KVCache, data: NDArray[Any], pages: Ints, slots: Ints, *kv: Floats) -> None:
    both = _saturated(np.stack(kv, axis=2))
    if cache.is_quantized:
        starts = np.arange(0, cache.head_dim, CACHE_BLOCK)
        scales = (np.maximum.reduceat(np.abs(both), starts, axis=-1) / 127).astype(np.float16)
        cache.scales(data)[pages, :, :, :, slots] = scales
        steps = _for_each_column(scales, cache.head_dim)
        both = np.divide(both, steps, out=np.zeros_like(both), where=steps > 0)
        both = np.clip(np.rint(both), -127, 127)
    cache.keys(data)[pages, :, :, slots] = both[:, :, 0]
    cache.values(data)[pages, :, slots, :] = both[:, :, 1]


def read(cache: KVCache, data: NDArray[Any], pages: Ints, slots: Ints) -> tuple[Floats, Floats]:
    keys = cache.keys(data)[pages, :, :, slots].astype(np.float32)
    values = cache.values(data)[pages, :, slots, :].astype(np.float32)
    if not cache.is_quantized:
        return keys, values
    steps = _for_each_column(cache.scales(data)[pages, :, :, :, slots], cache.head_dim)
    return keys * steps[:, :, 0], values * steps[:, :, 1]
