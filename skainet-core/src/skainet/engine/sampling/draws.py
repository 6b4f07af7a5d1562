"""Random numbers that depend on nothing but a seed and a position, and draws made with them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MASK = 2**64 - 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _mix(state: int) -> int:
    """The output function of SplitMix64."""
    state &= _MASK
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    state = (state ^ state >> 27) * 0x94D049BB133111EB & _MASK
    return state ^ state >> 31


def uniforms(seed: int, position: int) -> Iterator[float]:
    """Yield the random numbers in [0, 1) for the output token at `position`."""
    state = _mix(_mix(seed + _GOLDEN_RATIO) + position * _GOLDEN_RATIO)
    while True:
        state += _GOLDEN_RATIO
        yield (_mix(state) >> 16) / 2**48  # few enough bits that u * total stays below total


def draw_index(weights: NDArray[Any], uniform: float) -> int:
    """Draw an index, with a chance in proportion to its weight."""
    running = weights.cumsum(dtype=np.float64)
    return int(running.searchsorted(uniform * running[-1], "right"))
