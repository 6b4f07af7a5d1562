"""GGUF's arrays of strings, each a 64-bit length and that many bytes of UTF-8.

A vocabulary has some 400,000, and stepping through them in Python took a quarter of the time to a
model's first token. So NumPy finds the runs of plain ones: 1 to 255 bytes, none of which is zero.
"""

import mmap
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

END = "\ud800"
"""Follows each of the strings in a text of many. Nothing that was decoded holds a surrogate."""

_LENGTH = struct.Struct("<Q")
_WINDOW = 1 << 17
_LEAST_STEPS = 256  # where a run is shorter, stepping goes on this far, so that no file is slow


def skip_strings(mapping: mmap.mmap, position: int, count: int) -> int:
    """The position after the strings, which is beyond the file if they do not fit into it."""
    for bounds, _ in _stretches(mapping, position, count):
        position = int(bounds[-1])
    return position


def read_strings(mapping: mmap.mmap, position: int, count: int) -> list[str]:
    """Strings that `skip_strings` has found to be whole."""
    strings: list[str] = []
    for text in read_texts(mapping, position, count):
        strings += text.split(END)[:-1]
    return strings


def read_texts(mapping: mmap.mmap, position: int, count: int) -> Iterator[str]:
    """The same strings, many to a text."""
    for bounds, is_plain in _stretches(mapping, position, count):
        if is_plain:
            run = np.frombuffer(mapping[bounds[0] : bounds[-1]], np.uint8).copy()
            is_kept = run.astype(bool)
            run[bounds[:-1] - bounds[0]] = 0  # what is left of each length
            yield run[is_kept][1:].tobytes().decode(errors="replace").replace("\0", END) + END
        else:
            strings = (mapping[start + _LENGTH.size : end] for start, end in pairwise(bounds))
            yield "".join(string.decode(errors="replace") + END for string in strings)


def _stretches(mapping: mmap.mmap, position: int, count: int) -> Iterator[tuple[Any, bool]]:
    """Where the strings of each stretch start and where it ends, and whether it is a plain run."""
    while count and position <= len(mapping):
        run = _plain_run(mapping, position)[: count + 1] if count > _LEAST_STEPS else ()
        is_plain = len(run) > _LEAST_STEPS
        bounds = np.add(run, position) if is_plain else _step(mapping, position, count)
        yield bounds, is_plain
        position, count = int(bounds[-1]), count - len(bounds) + 1


def _step(mapping: mmap.mmap, position: int, count: int) -> list[int]:
    bounds = [position]
    for _ in range(min(count, _LEAST_STEPS)):
        if position + _LENGTH.size > len(mapping):
            return [*bounds, position + _LENGTH.size]
        position += _LENGTH.size + _LENGTH.unpack_from(mapping, position)[0]
        bounds.append(position)
    return bounds


def _plain_run(mapping: mmap.mmap, position: int) -> NDArray[np.intp]:
    """The offsets from `position` of the plain strings that follow it, and that of their end."""
    data = np.frombuffer(mapping[position : position + _WINDOW], np.uint8)
    is_zero = np.equal(data, 0)  # not operators, whose results atheris never frees
    starts = np.flatnonzero(np.greater(is_zero[1:-8], is_zero[:-9]))
    if not len(starts) or starts[0]:
        return starts[:0]
    words = np.ndarray(len(data) - 7, "<i8", data, strides=(1,))
    lengths = words[starts[:-1]]
    is_plain = (lengths < 256) & (np.diff(starts) - 8 == lengths) & ~is_zero[starts[:-1] + 8]
    return starts[: np.append(is_plain, False).argmin() + 1]
