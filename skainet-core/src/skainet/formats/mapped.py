"""A read-only mapping that keeps hold of its file, so that it can tell when the file changes."""

import mmap
import os
import sys
import weakref
from pathlib import Path
from typing import NamedTuple, Self

from skainet import win32
from skainet.formats.descriptors import raise_low_limit

_N_SAMPLES = 64
_SAMPLE_BYTES = 64


class Version(NamedTuple):
    """What the system says of a file, some of which differs after any write."""

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def version_of(descriptor: int) -> Version:
    status = os.fstat(descriptor)
    changed_ns = win32.change_time_ns(descriptor) if sys.platform == "win32" else status.st_ctime_ns
    return Version(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, changed_ns)


class MappedFile(mmap.mmap):
    """It follows the file that was opened, whatever happens to that file's name."""

    path: Path
    descriptor: int
    _version: Version
    _samples: list[bytes] | None = None

    def __new__(cls, path: Path) -> Self:
        raise_low_limit()
        with path.open("rb") as file:
            version = version_of(file.fileno())
            self = super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)
            self.path, self.descriptor, self._version = path, os.dup(file.fileno()), version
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
        before, now = self._version, version_of(self.descriptor)
        if (now.size, now.modified_ns) != (before.size, before.modified_ns):
            return True
        if self._samples is None or now.changed_ns != before.changed_ns:
            starts = range(0, len(self), len(self) // _N_SAMPLES + _SAMPLE_BYTES)
            samples = [self.read_at(start, _SAMPLE_BYTES) for start in starts]
            if self._samples not in (None, samples):
                return True
            self._version, self._samples = now, samples
        return False
