"""The header of one GGUF file, in one pass that decodes no value.

    magic, version, n_tensors, n_keys
    n_keys    x (key, type, value)
    n_tensors x (name, n_axes, sizes with the row's first, type, offset into the data)
    padding up to `general.alignment`, then the data

Numbers are little-endian. A string is a 64-bit length and that many bytes of UTF-8.
"""

import mmap
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import GGUFValueType as Type

from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats.files import (
    MAX_NAME_LENGTH,
    checked_name,
    damaged,
    map_file,
    release,
    truncated,
)
from skainet.formats.gguf.strings import read_strings, read_texts, skip_strings
from skainet.formats.mapped import MappedFile

MAGIC = b"GGUF"
MAX_HEADER_BYTES = 64 << 20
MAX_ENTRIES = 1 << 16  # of keys, and of tensors
MAX_ARRAY_LENGTH = 1 << 21
MAX_AXES = 4

_SCALAR_CODES: Mapping[int, str] = {
    Type.UINT8: "B",
    Type.INT8: "b",
    Type.UINT16: "H",
    Type.INT16: "h",
    Type.UINT32: "I",
    Type.INT32: "i",
    Type.UINT64: "Q",
    Type.INT64: "q",
    Type.FLOAT32: "f",
    Type.FLOAT64: "d",
    Type.BOOL: "?",
}


class _Cursor:
    """Reads forward through a header, and never past the file or the limits."""

    def __init__(self, path: Path, mapping: mmap.mmap, position: int, subject: str) -> None:
        self.path = path
        self.mapping = mapping
        self.position = position
        self.subject = subject  # what is being read, for messages

    def skip(self, n_bytes: int) -> int:
        """Moves forward, and returns the position before."""
        start, end = self.position, self.position + n_bytes
        if end > len(self.mapping):
            raise truncated(self.path, self.subject, end, len(self.mapping))
        if end > MAX_HEADER_BYTES:
            raise damaged(self.path, f"its header passes the limit of {MAX_HEADER_BYTES >> 20} MB")
        self.position = end
        return start

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        start = self.skip(struct.calcsize(code) * count)
        return struct.unpack_from(f"<{count}{code}", self.mapping, start)

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def count(self, code: str, limit: int, what: str) -> int:
        count: int = self.number(code)
        if count > limit:
            claim = f"{self.subject} gives a count of {count:,} {what}"
            raise damaged(self.path, f"{claim}, beyond the limit of {limit:,}")
        return count

    def name(self) -> str:
        start = self.skip(self.count("Q", MAX_NAME_LENGTH, "bytes for a name's length"))
        name = self.mapping[start : self.position].decode(errors="surrogateescape")
        return checked_name(self.path, name, self.subject)

    def value_head(self) -> tuple[int, int | None]:
        """The type of a value's items, and their number if the value is an array."""
        kind, count = self.number("I"), None
        if kind == Type.ARRAY:
            kind, count = self.number("I"), self.count("Q", MAX_ARRAY_LENGTH, "items")
        if kind != Type.STRING and kind not in _SCALAR_CODES:
            raise damaged(self.path, f"{self.subject} has the unknown value type {kind}")
        return kind, count

    def skip_value(self) -> None:
        kind, count = self.value_head()
        count = 1 if count is None else count
        if kind == Type.STRING:
            self.skip(skip_strings(self.mapping, self.position, count) - self.position)
        else:
            self.skip(struct.calcsize(_SCALAR_CODES[kind]) * count)

    def value(self) -> Any:
        """Decodes a value that `skip_value` has found to be whole."""
        kind, count = self.value_head()
        n_items = 1 if count is None else count
        if kind == Type.STRING:
            items = read_strings(self.mapping, self.position, n_items)
        else:
            items = list(self.numbers(_SCALAR_CODES[kind], n_items))
        return items[0] if count is None else items


class Metadata(Mapping[str, Any]):
    """A file's keys. Each look-up decodes its value anew, so that a vocabulary is never kept."""

    def __init__(self, path: Path, mapping: mmap.mmap, positions: dict[str, int], end: int) -> None:
        self._end = end
        self._path = path
        self._mapping = mapping
        self._positions = positions

    def __getitem__(self, key: str) -> Any:
        value = self._cursor(key).value()
        if isinstance(value, list):
            release(self._mapping, self._end)
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def item_type(self, key: str) -> Type:
        """The type in which the file stores a value, or the items of an array."""
        return Type(self._cursor(key).value_head()[0])

    def texts(self, key: str) -> Iterator[str] | None:
        """An array of strings as `read_texts` gives it, or None if the value is anything else."""
        cursor = self._cursor(key)
        kind, count = cursor.value_head()
        is_strings = kind == Type.STRING and count is not None
        return read_texts(self._mapping, cursor.position, count or 0) if is_strings else None

    def _cursor(self, key: str) -> _Cursor:
        return _Cursor(self._path, self._mapping, self._positions[key], key)


@dataclass(frozen=True)
class TensorEntry:
    """A tensor, as the header lists it."""

    name: str
    shape: tuple[int, ...]
    """Row-major, which is the reverse of the file's order."""
    ggml_type: int
    offset: int


@dataclass(frozen=True)
class Header:
    """What a GGUF holds before its tensors' data."""

    path: Path
    mapping: MappedFile
    metadata: Metadata
    tensors: list[TensorEntry]
    end: int


def read_header(path: Path) -> Header:
    """Map a GGUF and parse its header."""
    mapping = map_file(path)
    return Header(path, mapping, *parse_header(path, mapping))


def parse_header(path: Path, mapping: mmap.mmap) -> tuple[Metadata, list[TensorEntry], int]:
    """The keys, the tensors and the end of a header, from at least that much of its file."""
    if not MAGIC.startswith(mapping[:4]):
        raise ModelFileError(
            f"{path} is not a GGUF model: it starts with {mapping[:4]!r}, not the magic {MAGIC!r}."
        )
    cursor = _Cursor(path, mapping, len(MAGIC), "the header")
    _check_version(path, cursor.number("I"))
    n_tensors = cursor.count("Q", MAX_ENTRIES, "tensors")
    positions = _locate_values(cursor, cursor.count("Q", MAX_ENTRIES, "keys"))
    tensors = [_tensor_entry(cursor, index) for index in range(n_tensors)]
    release(mapping, cursor.position)
    metadata = Metadata(path, mapping, positions, cursor.position)
    return metadata, tensors, cursor.position


def _check_version(path: Path, version: int) -> None:
    if version in (2 << 24, 3 << 24):
        raise UnsupportedModelError(f"{path} is a big-endian GGUF file; use a little-endian one.")
    if version not in (2, 3):
        raise UnsupportedModelError(
            f"{path} has GGUF version {version}, but only versions 2 and 3 can be read."
        )


def _locate_values(cursor: _Cursor, n_keys: int) -> dict[str, int]:
    positions: dict[str, int] = {}
    for index in range(n_keys):
        cursor.subject = f"the header's key {index + 1} of {n_keys}"
        key = cursor.name()
        if key in positions:
            raise damaged(cursor.path, f"it has the key {key} twice")
        positions[key] = cursor.position
        cursor.subject = f"the header's value of {key}"
        cursor.skip_value()
    return positions


def _tensor_entry(cursor: _Cursor, index: int) -> TensorEntry:
    cursor.subject = f"the header's name of tensor {index + 1}"
    name = cursor.name()
    cursor.subject = f"the header's entry for the tensor {name}"
    sizes = cursor.numbers("Q", cursor.count("I", MAX_AXES, "dimensions"))
    return TensorEntry(name, sizes[::-1] or (1,), cursor.number("I"), cursor.number("Q"))
