"""Keeps merged matrices on disk, so that each is computed once and none stays in memory."""

import mmap
import threading
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import IO

import numpy as np

from skainet.formats.extents import aligned
from skainet.formats.files import release
from skainet.tensors import Bytes

_ALIGNMENT = 64


class Scratch:
    """Room in a temporary file. All of it must be reserved before any is read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size, self._lock = file, 0, threading.Lock()

    def reserve(self, nbytes: int, make: Callable[[], Iterable[Bytes]]) -> Callable[[], Bytes]:
        """Give a function that maps the bytes. On its first call, it writes what `make` yields."""
        start, self._size = self._size, aligned(self._size + nbytes, _ALIGNMENT)

        @cache
        def write() -> None:
            self._file.seek(start)
            for part in make():
                self._file.write(np.ascontiguousarray(part).data)
            self._file.flush()

        def read() -> Bytes:
            with self._lock:
                release(self._mapping, self._size)
                write()
            return np.frombuffer(self._mapping, np.uint8, nbytes, start)

        return read

    @cached_property
    def _mapping(self) -> mmap.mmap:
        self._file.truncate(self._size)
        return mmap.mmap(self._file.fileno(), self._size, access=mmap.ACCESS_READ)
