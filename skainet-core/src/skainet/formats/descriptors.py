"""Two things that macOS does differently with open files: their limit, and flushing to disk."""

import os
import sys
from contextlib import suppress

_USUAL_LIMIT, _WANTED_LIMIT = 1024, 10240  # Linux's default, and macOS's OPEN_MAX


def raise_low_limit() -> None:
    """Allow more open files if the limit is low, as macOS's 256 is.

    Each mapped file takes two descriptors, and each of the server's connections one.
    """
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _USUAL_LIMIT:
            wanted = _WANTED_LIMIT if hard == resource.RLIM_INFINITY else min(hard, _WANTED_LIMIT)
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def flush_to_disk(descriptor: int) -> None:
    """Make a file outlast a power cut. macOS's fsync leaves it in the drive's cache."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # some file systems, such as SMB, cannot
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
