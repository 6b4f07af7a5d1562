"""The calls of Windows for memory and files that Python's library does not make.

Windows does not overcommit. Memory is first reserved, then charged against RAM and the page file
(it says "committed"), and only then may be touched, which makes it resident.
"""

import ctypes
import importlib
import mmap
import sys
import weakref
from ctypes import c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MEM_COMMIT, _MEM_RESERVE, _MEM_RELEASE = 0x1000, 0x2000, 0x8000
_PAGE_READWRITE = 4
_THIS_PROCESS = c_void_p(-1)
_FILE_BASIC_INFO = 0

_kernel32: ctypes.CDLL
if sys.platform == "win32":
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.VirtualAlloc.restype = c_void_p


def _checked(result: int) -> int:
    if sys.platform == "win32" and not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def _span(data: NDArray[Any]) -> tuple[c_void_p, c_size_t]:
    return c_void_p(data.ctypes.data), c_size_t(data.nbytes)


def reserve(nbytes: int, *, is_charged: bool) -> Any:
    """A buffer of zeroed pages, which are given back when the result is dropped."""
    kind, flags = ctypes.c_uint8 * nbytes, _MEM_RESERVE | (_MEM_COMMIT if is_charged else 0)
    address = _checked(_kernel32.VirtualAlloc(None, c_size_t(nbytes), flags, _PAGE_READWRITE))
    region = kind.from_address(address)
    free = _kernel32.VirtualFree
    weakref.finalize(region, free, c_void_p(address), c_size_t(0), _MEM_RELEASE).atexit = False
    return region


def charge(data: NDArray[Any]) -> None:
    """Make the reserved pages of an array usable. Those that already are keep their contents."""
    _checked(_kernel32.VirtualAlloc(*_span(data), _MEM_COMMIT, _PAGE_READWRITE))


def n_resident_pages(data: NDArray[Any]) -> int:
    """How many of an array's pages are in the working set."""
    starts = np.arange(0, data.nbytes, mmap.PAGESIZE, dtype=np.uintp)
    pages = np.zeros((len(starts), 2), np.uintp)  # an address, and flags of which bit 0 is Valid
    pages[:, 0] = starts + data.ctypes.data
    _kernel32.K32QueryWorkingSetEx(_THIS_PROCESS, c_void_p(pages.ctypes.data), pages.nbytes)
    return int(np.count_nonzero(pages[:, 1] & 1))


def prefetch(data: NDArray[Any]) -> None:
    """Have mapped bytes read from disk in large requests."""
    span = (c_size_t * 2)(data.ctypes.data, data.nbytes)
    _kernel32.PrefetchVirtualMemory(_THIS_PROCESS, c_size_t(1), span, 0)


def evict(data: NDArray[Any]) -> None:
    """Take pages out of the working set, which is what unlocking does to pages with no lock."""
    _kernel32.VirtualUnlock(*_span(data))


def change_time_ns(descriptor: int) -> int:
    """When a file or its attributes last changed. Python gives the time of its creation."""
    handle = c_void_p(importlib.import_module("msvcrt").get_osfhandle(descriptor))
    info = (ctypes.c_int64 * 5)()  # the times of creation, access, writing and change; attributes
    _kernel32.GetFileInformationByHandleEx(handle, _FILE_BASIC_INFO, info, ctypes.sizeof(info))
    return 100 * int(info[3])
