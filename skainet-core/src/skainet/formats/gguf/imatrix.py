"""Reads the importance matrices that llama-imatrix writes: as GGUF, or in its older format."""

import struct
from pathlib import Path

import numpy as np

from skainet.errors import ArgumentError
from skainet.formats.files import damaged, quoted, reading
from skainet.formats.gguf.reading import read_gguf_tensors
from skainet.tensors import Floats

Sums = tuple[Floats, Floats | None]
"""Each column's sum of squares, expert after expert, and the rows that each expert has met.

The older format has no counts, and its sums are all of the same number of rows."""

_SQUARES, _COUNTS = ".in_sum2", ".counts"
_LARGEST_SUM = 1e30  # well inside float32, in which they are added up


def is_imatrix(path: Path) -> bool:
    """Whether a file is meant as one, rather than as text."""
    with reading(path), path.open("rb") as file:
        start = file.read(8)
    return (start[:4] == b"GGUF" and b"\0" in start) or start[2:4] == start[6:8] == b"\0\0"


def read_imatrix(path: Path) -> dict[str, Sums]:
    """The sums of each matrix, by its name."""
    entries = _read_entries(path)
    for name, (squares, counts) in entries.items():
        values = squares if counts is None else np.concatenate([squares, counts])
        if not ((values >= 0) & (values < _LARGEST_SUM)).all():
            raise damaged(path, f"the sums of {quoted(name)} are negative or not finite")
    return entries


def _read_entries(path: Path) -> dict[str, Sums]:
    with reading(path), path.open("rb") as file:
        if file.read(4) != b"GGUF":
            file.seek(0)
            return _read_older(path, file.read())
    tensors = read_gguf_tensors(path)
    names = [name.removesuffix(_SQUARES) for name in tensors if name.endswith(_SQUARES)]
    if not names or any(name + _COUNTS not in tensors for name in names):
        raise ArgumentError(f"{path} is a GGUF file, but no importance matrix of llama-imatrix.")
    return {
        name: (
            tensors[name + _SQUARES].decode().flatten(),
            tensors[name + _COUNTS].decode().flatten(),
        )
        for name in names
    }


def _read_older(path: Path, data: bytes) -> dict[str, Sums]:
    """A count of entries, and for each: a name, a count of calls, and its values."""
    entries: dict[str, Sums] = {}
    try:
        at = 4
        for _ in range(*struct.unpack_from("<I", data)):
            (length,) = struct.unpack_from("<I", data, at)
            name, _, n_values = struct.unpack_from(f"<{length}sII", data, at + 4)
            at += 12 + length
            entries[name.decode()] = np.frombuffer(data, "<f4", n_values, at), None
            at += 4 * n_values
    except (struct.error, ValueError):
        raise damaged(path, "it is neither text nor a whole importance matrix") from None
    return entries
