"""Memory from the system: how much is left, reserving it, and making it resident."""

import contextlib
import ctypes
import mmap
import sys
from functools import cache
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from skainet.errors import InsufficientMemoryError
from skainet.runtime import cgroups
from skainet.runtime.counts import megabytes
from skainet.runtime.tracing.trace import report_allocation
from skainet.tensors import Bytes

_POPULATE_READ, _POPULATE_WRITE = 22, 23  # madvise(2), since Linux 5.14


def available_bytes() -> int:
    """What this process can still take without swapping or passing its cgroup's limit."""
    available = int(psutil.virtual_memory().available)
    headroom = cgroups.memory_headroom()
    return available if headroom is None else min(available, headroom)


def reserve(nbytes: int, name: str = "buffer", *, huge_pages: bool = False) -> Bytes:
    """Zeroed, page-aligned bytes, committed on first use and given back when dropped.

    A forked child gets its own copy of them.
    """
    try:
        region = mmap.mmap(-1, max(nbytes, 1), access=mmap.ACCESS_COPY)
    except (OSError, OverflowError) as error:
        raise InsufficientMemoryError(
            f"The system refused {megabytes(nbytes)} of memory ({error}); use a smaller context."
        ) from None
    if huge_pages and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # a kernel built without them
            region.madvise(mmap.MADV_HUGEPAGE)
    report_allocation(name, nbytes, region)
    return np.frombuffer(region, np.uint8)[:nbytes]


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _advise(data: NDArray[Any], advice: int) -> bool:
    """Linux's madvise on the pages of an array. Unlike `mmap.madvise`, it releases the GIL."""
    if sys.platform != "linux":
        return False
    lead = data.ctypes.data % mmap.PAGESIZE
    start, length = ctypes.c_void_p(data.ctypes.data - lead), ctypes.c_size_t(lead + data.nbytes)
    return bool(_libc().madvise(start, length, advice) == 0)


def untouched_bytes(block: NDArray[Any]) -> int:
    """How much of a reserved block is not resident; all of it, if the system cannot say."""
    pages = np.zeros(-(-block.nbytes // mmap.PAGESIZE), np.uint8)
    if sys.platform != "win32":
        start, flags = ctypes.c_void_p(block.ctypes.data), ctypes.c_void_p(pages.ctypes.data)
        _libc().mincore(start, ctypes.c_size_t(block.nbytes), flags)
    return max(0, block.nbytes - mmap.PAGESIZE * int(np.count_nonzero(pages & 1)))


def commit(block: Bytes) -> None:
    """Make reserved bytes resident now."""
    if not _advise(block, _POPULATE_WRITE):
        block[:: mmap.PAGESIZE] |= 0


def fault_in(data: Bytes) -> None:
    """Make mapped bytes resident now, in one call rather than a fault for every few pages."""
    if not _advise(data, _POPULATE_READ):
        data.reshape(-1)[:: mmap.PAGESIZE].sum()
