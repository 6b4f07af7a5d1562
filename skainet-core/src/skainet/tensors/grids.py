"""The encodings that the quantiser writes: the values that a block can hold, and where its bits go.

Every one is a grid: a weight is scale * (level - zero) + offset, with a scale and an offset for
each group of weights. So one search and one packer serve them all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import gguf
import numpy as np
from numpy.typing import NDArray

from skainet.tensors.encodings import Encoding, encoding_named

# A block's fields are its codes and then, counted from their end, these. The units are F16.
SCALES, MINIMUMS, UNIT, MINIMUM_UNIT, N_FIELDS = 0, 16, 32, 33, 34

Piece = tuple[int, int, int, int, int]
"""(field, bias, shift, n_bits, position): some bits of field + bias, and their bit in the block."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The values that an encoding can hold."""

    encoding: Encoding
    layout: Callable[[], list[Piece]]
    top: int
    """The highest level; the lowest is 0."""
    zero: int = 0
    """The level that stands for 0. If that is 0, each group has an offset."""
    group_size: int = 32
    most_multiple: int = 0
    """If not 0, scales and offsets are whole multiples of the block's units, up to this many."""
    levels: tuple[int, ...] = ()
    """The 16 levels, if not every integer up to `top` is one."""

    @property
    def block_size(self) -> int:
        return self.encoding.block_size

    @property
    def block_bytes(self) -> int:
        return self.encoding.block_bytes

    @property
    def has_offset(self) -> bool:
        return not self.zero

    @cached_property
    def thresholds(self) -> tuple[int, ...]:
        """For each of `levels`, the least whole number that rounds to it."""
        return self.levels[:1] + tuple((low + high + 1) // 2 for low, high in pairwise(self.levels))

    @cached_property
    def pieces(self) -> NDArray[np.int32]:
        return np.array(self.layout(), np.int32)


def _bits(
    at: int, fields: range, shift: int, n_bits: int, run: int, bias: int = 0
) -> Iterator[Piece]:
    """Some bits of each field, from byte `at` on. Consecutive fields go to `run` consecutive bytes,
    and the next ones above them, until those bytes are full."""
    per_byte = 8 // n_bits
    for index, field in enumerate(fields):
        byte = at + index // (run * per_byte) * run + index % run
        yield field, bias, shift, n_bits, 8 * byte + index // run % per_byte * n_bits


def _units(at: int, block_size: int, count: int = 1) -> Iterator[Piece]:
    for index, byte in product(range(count), range(2)):
        yield block_size + UNIT + index, 0, 8 * byte, 8, 8 * (at + 2 * index + byte)


def _scales(start: int, stop: int) -> range:
    return range(256 + SCALES + start, 256 + SCALES + stop)


def _minimums(start: int, stop: int) -> range:
    return range(256 + MINIMUMS + start, 256 + MINIMUMS + stop)


def _raised(pieces: Iterator[Piece], n_bits: int) -> Iterator[Piece]:
    """The same pieces, higher up in their bytes."""
    return ((field, bias, shift, size, at + n_bits) for field, bias, shift, size, at in pieces)


def _small_block(n_units: int, *, fifth_bit: bool = False) -> Callable[[], list[Piece]]:
    def layout() -> list[Piece]:
        at = 2 * n_units
        high = list(_bits(at, range(32), 4, 1, run=1)) if fifth_bit else []
        return [*_units(0, 32, n_units), *high, *_bits(at + len(high) // 8, range(32), 0, 4, 16)]

    return layout


def _q8_0() -> list[Piece]:
    return [*_units(0, 32), *_bits(2, range(32), 0, 8, run=32, bias=-127)]


def _q2_k() -> list[Piece]:
    return [
        *_bits(0, _scales(0, 16), 0, 4, run=16),
        *_raised(_bits(0, _minimums(0, 16), 0, 4, run=16), 4),
        *_bits(16, range(256), 0, 2, run=32),
        *_units(80, 256, 2),
    ]


def _q3_k() -> list[Piece]:
    return [
        *_bits(0, range(256), 2, 1, run=32),
        *_bits(32, range(256), 0, 2, run=32),
        *_bits(96, _scales(0, 16), 0, 4, run=8, bias=32),
        *_bits(104, _scales(0, 16), 4, 2, run=4, bias=32),
        *_units(108, 256),
    ]


def _six_bit_header() -> Iterator[Piece]:
    """The first 16 bytes of Q4_K and Q5_K: two units, and eight scales and minimums of 6 bits."""
    yield from _units(0, 256, 2)
    for index, fields in enumerate((_scales(0, 8), _minimums(0, 8))):
        yield from _bits(4 + 4 * index, fields[:4], 0, 6, run=4)
        yield from _raised(_bits(4 + 4 * index, fields[4:], 4, 2, run=4), 6)
        yield from _raised(_bits(12, fields[4:], 0, 4, run=4), 4 * index)


def _q4_k() -> list[Piece]:
    return [*_six_bit_header(), *_bits(16, range(256), 0, 4, run=32)]


def _q5_k() -> list[Piece]:
    return [*_six_bit_header(), *_bits(16, range(256), 4, 1, 32), *_bits(48, range(256), 0, 4, 32)]


def _q6_k() -> list[Piece]:
    return [
        *_bits(0, range(256), 0, 4, run=64),
        *_bits(128, range(256), 4, 2, run=32),
        *_bits(192, _scales(0, 16), 0, 8, run=16),
        *_units(208, 256),
    ]


def _iq4_xs() -> list[Piece]:
    return [
        *_units(0, 256),
        *_bits(2, _scales(0, 8), 4, 2, run=1, bias=32),
        *_bits(4, _scales(0, 8), 0, 4, run=1, bias=32),
        *_bits(8, range(256), 0, 4, run=16),
    ]


_IQ4_ZERO = -gguf.quants.IQ4_NL.kvalues[0]
_IQ4 = tuple(value + _IQ4_ZERO for value in gguf.quants.IQ4_NL.kvalues)

GRIDS = {
    grid.encoding: grid
    for grid in (
        Grid(encoding_named("Q8_0"), _q8_0, 254, 127),
        Grid(encoding_named("Q5_1"), _small_block(2, fifth_bit=True), 31),
        Grid(encoding_named("Q5_0"), _small_block(1, fifth_bit=True), 31, 16),
        Grid(encoding_named("Q4_1"), _small_block(2), 15),
        Grid(encoding_named("Q4_0"), _small_block(1), 15, 8),
        Grid(encoding_named("IQ4_NL"), _small_block(1), _IQ4[-1], _IQ4_ZERO, levels=_IQ4),
        Grid(encoding_named("IQ4_XS"), _iq4_xs, _IQ4[-1], _IQ4_ZERO, most_multiple=31, levels=_IQ4),
        Grid(encoding_named("Q6_K"), _q6_k, 63, 32, group_size=16, most_multiple=127),
        Grid(encoding_named("Q5_K"), _q5_k, 31, most_multiple=63),
        Grid(encoding_named("Q4_K"), _q4_k, 15, most_multiple=63),
        Grid(encoding_named("Q3_K"), _q3_k, 7, 4, group_size=16, most_multiple=31),
        Grid(encoding_named("Q2_K"), _q2_k, 3, group_size=16, most_multiple=15),
    )
}
