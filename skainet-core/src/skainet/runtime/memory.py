"""Memory from the system: how much is left, reserving it, and making it resident."""

import contextlib
import ctypes
import mmap
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from skainet import win32
from skainet.errors import InsufficientMemoryError
from skainet.hardware import macos
from skainet.runtime import cgroups
from skainet.runtime.counts import megabytes
from skainet.runtime.tracing.trace import report_allocation
from skainet.tensors import Bytes

_POPULATE_READ, _POPULATE_WRITE = 22, 23  # madvise(2), since Linux 5.14


def available_bytes() -> int:
    """What this process can still take without swapping or passing its cgroup's limit."""
    available = int(psutil.virtual_memory().available)
    if sys.platform == "darwin":  # psutil leaves out files' pages if they were read of late
        available = max(available, macos.reclaimable_bytes())
    headroom = cgroups.memory_headroom()
    return available if headroom is None else min(available, headroom)


def _refusal(nbytes: int, error: Exception) -> InsufficientMemoryError:
    return InsufficientMemoryError(
        f"The system refused {megabytes(nbytes)} of memory ({error}); use a smaller context."
    )


def reserve(
    nbytes: int, name: str = "buffer", *, huge_pages: bool = False, claimed: bool = True
) -> Bytes:
    """Zeroed, page-aligned bytes, committed on first use and given back when dropped.

    A forked child gets its own copy of them. Unless `claimed`, a part needs `claim` before any use.
    """
    try:
        if sys.platform == "win32":
            region = win32.reserve(max(nbytes, 1), is_charged=claimed)
        else:
            region = mmap.mmap(-1, max(nbytes, 1), access=mmap.ACCESS_COPY)
    except (OSError, OverflowError) as error:
        raise _refusal(nbytes, error) from None
    if sys.platform == "linux" and huge_pages:
        with contextlib.suppress(AttributeError, OSError):  # a Python or a kernel without them
            region.madvise(mmap.MADV_HUGEPAGE)
    report_allocation(name, nbytes, region)
    return np.frombuffer(region, np.uint8)[:nbytes]


def claim(parts: Iterable[NDArray[Any]]) -> None:
    """Make reserved bytes usable. Windows, which does not overcommit, counts them from now on."""
    if sys.platform == "win32":
        for part in filter(np.size, parts):
            try:
                win32.charge(part)
            except OSError as error:
                raise _refusal(part.nbytes, error) from None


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
    if sys.platform == "win32":
        n_resident = win32.n_resident_pages(block)
    else:
        pages = np.zeros(-(-block.nbytes // mmap.PAGESIZE), np.uint8)
        start, flags = ctypes.c_void_p(block.ctypes.data), ctypes.c_void_p(pages.ctypes.data)
        _libc().mincore(start, ctypes.c_size_t(block.nbytes), flags)
        n_resident = int(np.count_nonzero(pages & 1))
    return max(0, block.nbytes - mmap.PAGESIZE * n_resident)


def commit(block: Bytes) -> None:
    """Make reserved bytes resident now."""
    claim([block])
    if not _advise(block, _POPULATE_WRITE):
        block[:: mmap.PAGESIZE] |= 0


def fault_in(data: Bytes) -> None:
    """Make mapped bytes resident now, in one call rather than a fault for every few pages."""
    if sys.platform == "win32":
        win32.prefetch(data)
    if not _advise(data, _POPULATE_READ):
        data.reshape(-1)[:: mmap.PAGESIZE].sum()
