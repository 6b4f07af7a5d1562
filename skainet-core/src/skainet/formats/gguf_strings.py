"""GGUF's arrays of strings, each a 64-bit length and that many bytes of UTF-8.

A vocabulary has some 400,000, and stepping through them in Python took a quarter of the time to a
model's first token. So NumPy finds the runs of plain ones: 1 to 255 bytes, none of which is zero.
"""

import mmap
import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from skainet.tensors import Bytes

_LENGTH = struct.Struct("<Q")
_WINDOW = 1 << 17
_LEAST_STEPS = 256  # where a run is shorter, stepping goes on this far, so that no file is slow


def skip_strings(mapping: mmap.mmap, position: int, count: int) -> int:
    """The position after the strings, which is beyond the file if they do not fit into it."""
    for end, _ in _stretches(mapping, position, count):
        position = end
    return position


def read_strings(mapping: mmap.mmap, position: int, count: int) -> list[str]:
    """Strings that `skip_strings` has found to be whole."""
    strings: list[str] = []
    for end, starts in _stretches(mapping, position, count):
        if starts is None:
            strings.append(mapping[position + _LENGTH.size : end].decode(errors="replace"))
        else:
            run = np.frombuffer(mapping[position:end], np.uint8).copy()
            run[starts] = 0  # now each length is eight zeros
            strings += run.tobytes().decode(errors="replace").split("\0" * _LENGTH.size)[1:]
        position = end
    return strings


def _stretches(
    mapping: mmap.mmap, position: int, count: int
) -> Iterator[tuple[int, NDArray[np.intp] | None]]:
    """The end of each run with the offsets of its strings, or of a single string with None."""
    while count:
        n_steps = min(count, _LEAST_STEPS)
        if count > _LEAST_STEPS:
            window = np.frombuffer(mapping[position : position + _WINDOW], np.uint8)
            bounds = _plain_run(window)[: count + 1]
            if len(bounds) > _LEAST_STEPS:
                position, count, n_steps = position + int(bounds[-1]), count - len(bounds) + 1, 0
                yield position, bounds[:-1]
        for _ in range(n_steps):
            if position + _LENGTH.size > len(mapping):
                yield position + _LENGTH.size, None
                return
            position += _LENGTH.size + _LENGTH.unpack_from(mapping, position)[0]
            yield position, None
        count -= n_steps


def _plain_run(data: Bytes) -> NDArray[np.intp]:
    """The offsets of the plain strings with which the data begins, and that of their end."""
    is_zero = np.equal(data, 0)  # not operators, whose results atheris never frees
    starts = np.flatnonzero(np.greater(is_zero[1:-8], is_zero[:-9]))
    if not len(starts) or starts[0]:
        return starts[:0]
    words = np.ndarray(len(data) - 7, "<i8", data, strides=(1,))
    lengths = words[starts[:-1]]
    is_plain = (lengths < 256) & (np.diff(starts) - 8 == lengths) & ~is_zero[starts[:-1] + 8]
    return starts[: np.append(is_plain, False).argmin() + 1]
