"""A private folder of checksummed entries, with a size limit, that processes share without locks.

An entry is written under a temporary name and then renamed. It is not synced: whatever a power cut
leaves of it fails its checksum.
"""

import contextlib
import errno
import logging
import os
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from skainet.errors import ArgumentError
from skainet.tensors import Bytes

FORMAT_VERSION = 1
_MAGIC = b"SKPREFIX" + FORMAT_VERSION.to_bytes(4, "little")
_HEADER_BYTES = len(_MAGIC) + 16
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.(entry|\w+\.partial)")
_ABANDONED_NS = 60 * 10**9
"""A temporary file of this age was left by a process that was killed."""
_FILL = 0.9
"""The share of the limit that eviction leaves. The rest is for what is written between scans."""
_SCANS_PER_LIMIT = 32
"""Each process adds up the folder again when it has written this fraction of the limit."""

_log = logging.getLogger(__name__)


class _File(NamedTuple):
    used_ns: int
    nbytes: int
    name: str


class EntryFolder:
    """Entries by name, which is 64 hex digits. The least recently used are evicted.

    A file's modification time is that of its last use. Once the folder is open, no fault of the
    disk is raised: a read is a miss, and a write is skipped.
    """

    def __init__(self, parent: Path, limit_bytes: int) -> None:
        self._path = parent.absolute() / "skainet-prefixes"
        self._limit = limit_bytes
        self._until_scan = -1  # how many more bytes may be written
        self._evicted_ns = 0  # an entry that was last used before this would be the next to go
        self._has_warned = False
        try:
            self._create()
        except OSError as error:
            is_readable = error.errno == errno.EROFS and self._path.is_dir()
            if not (is_readable or error.errno in (errno.ENOSPC, errno.EDQUOT)):
                raise ArgumentError(
                    f"prefix_store cannot use {parent} ({error.strerror}); name a folder that you "
                    "can write to."
                ) from None
            self._warn(error)

    def __contains__(self, name: str) -> bool:
        return os.access(self._file(name), os.F_OK)

    def read_into(self, name: str, parts: Sequence[Bytes]) -> bool:
        """Fill `parts` from an entry. False if it is missing, or damaged, which deletes it."""
        try:
            with open(self._file(name), "rb", buffering=0) as file:  # noqa: PTH123
                header = file.read(_HEADER_BYTES)
                is_whole = all(file.readinto(part.data) == part.nbytes for part in parts)
                if is_whole and not file.read(1) and header == _header(name, parts):
                    return True
        except OSError:
            pass
        self._delete(f"{name}.entry")
        return False

    def touch(self, name: str, used_ns: int) -> bool:
        """Note a use of an entry. False if there is no such entry."""
        try:
            if self._until_scan < 0:  # the limit may be lower than when the folder was filled
                self._evict(0, used_ns)
            if os.stat(self._file(name)).st_mtime_ns < used_ns:  # noqa: PTH116
                os.utime(self._file(name), ns=(used_ns, used_ns))
        except OSError:
            return False
        return True

    def write(self, name: str, data: Bytes, used_ns: int) -> None:
        """Add an entry, unless only entries that were used later could make room for it."""
        nbytes = _HEADER_BYTES + data.nbytes
        if nbytes > self._limit * _FILL or used_ns < self._evicted_ns:
            return
        try:
            if not self._path.is_dir():
                self._create()
            if nbytes > self._until_scan and not self._evict(nbytes, used_ns):
                return
            self._until_scan = max(0, self._until_scan - nbytes)
            self._write_file(name, data, used_ns)
        except OSError as error:
            self._warn(error)

    def _file(self, name: str) -> str:
        return f"{self._path}{os.sep}{name}.entry"  # a Path would cost more than the system call

    def _create(self) -> None:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path.mkdir(0o700, exist_ok=True)
        status = self._path.stat()
        if hasattr(os, "geteuid") and status.st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, "another user's prefixes are in it")
        if status.st_mode & 0o077:
            self._path.chmod(0o700)

    def _write_file(self, name: str, data: Bytes, used_ns: int) -> None:
        descriptor, partial = tempfile.mkstemp(".partial", f"{name}.", self._path)  # mode 0600
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_header(name, [data]))
                file.write(data.data)
            os.utime(partial, ns=(used_ns, used_ns))
            Path(partial).replace(self._file(name))
        except OSError:
            self._delete(Path(partial).name)
            if name not in self:  # Windows does not replace an entry while it is being read
                raise

    def _evict(self, nbytes: int, used_ns: int) -> bool:
        """Get under the limit with a new entry of this size and age. False if that has to go."""
        files = sorted([*self._scan(), new := _File(used_ns, nbytes, "")], reverse=True)
        excess = sum(file.nbytes for file in files) - self._limit * _FILL
        while excess > 0:
            oldest = files.pop()
            excess -= oldest.nbytes
            self._evicted_ns = min(oldest.used_ns, time.time_ns())
            if oldest is not new:
                self._delete(oldest.name)
        self._until_scan = self._limit // _SCANS_PER_LIMIT
        return new in files

    def _scan(self) -> list[_File]:
        """List our own files, and delete the abandoned ones."""
        files, abandoned_ns = [], time.time_ns() - _ABANDONED_NS
        with os.scandir(self._path) as found:
            for file in found:
                if _OWN_FILE.fullmatch(file.name):
                    with contextlib.suppress(FileNotFoundError):  # another process was quicker
                        status = file.stat(follow_symlinks=False)
                        if file.name.endswith(".partial") and status.st_ctime_ns < abandoned_ns:
                            self._delete(file.name)
                        else:
                            files.append(_File(status.st_mtime_ns, status.st_size, file.name))
        return files

    def _delete(self, file_name: str) -> None:
        with contextlib.suppress(OSError):
            (self._path / file_name).unlink()

    def _warn(self, error: OSError) -> None:
        # A file that has vanished was evicted by another process.
        if not self._has_warned and error.errno != errno.ENOENT:
            self._has_warned = True
            _log.warning("Prefixes are not being stored in %s: %s.", self._path, error.strerror)


def _header(name: str, parts: Sequence[Bytes]) -> bytes:
    """The magic, the version and a checksum. That covers the name, so a renamed file is a miss."""
    checksum = xxhash.xxh3_128(name.encode())
    for part in parts:
        checksum.update(part.data)
    return _MAGIC + checksum.digest()
