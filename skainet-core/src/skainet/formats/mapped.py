"""A read-only mapping that keeps hold of its file, so that it can tell when the file changes."""

import mmap
import os
import sys
import weakref
from pathlib import Path
from typing import Self

_N_SAMPLES = 64
_SAMPLE_BYTES = 64


class MappedFile(mmap.mmap):
    """It follows the file that was opened, whatever happens to that file's name."""

    path: Path
    descriptor: int
    _status: os.stat_result
    _samples: list[bytes] | None = None

    def __new__(cls, path: Path) -> Self:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            self = super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)
            self.path, self.descriptor, self._status = path, os.dup(file.fileno()), status
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        return self

    def read_at(self, start: int, n_bytes: int) -> bytes:
        """Read bytes without touching the mapping: no bus error, and no page becomes resident."""
        if sys.platform == "win32":  # which lets nobody truncate a mapped file
            return self[start : start + n_bytes]
        return os.pread(self.descriptor, n_bytes, start)

    def has_changed(self) -> bool:
        """Whether the content may differ from what was mapped.

        A new name, link or mode moves only the status time, but so does a write whose time was set
        back. Samples of the content, taken on the first call, tell the two apart.
        """
        before, now = self._status, os.fstat(self.descriptor)
        if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            return True
        if self._samples is None or now.st_ctime_ns != before.st_ctime_ns:
            starts = range(0, len(self), len(self) // _N_SAMPLES + _SAMPLE_BYTES)
            samples = [self.read_at(start, _SAMPLE_BYTES) for start in starts]
            if self._samples not in (None, samples):
                return True
            self._status, self._samples = now, samples
        return False
