"""Anonymous memory that is committed on first use and returned to the system when dropped."""

import contextlib
import mmap

import numpy as np

from skainet.errors import InsufficientMemoryError
from skainet.tensors import Bytes


def reserve(nbytes: int, *, huge_pages: bool = False) -> Bytes:
    """Zeroed, page-aligned bytes. A forked child gets its own copy of them."""
    try:
        region = mmap.mmap(-1, max(nbytes, 1), access=mmap.ACCESS_COPY)
    except (OSError, OverflowError) as error:
        raise InsufficientMemoryError(
            f"The system refused {nbytes / 1e6:.0f} MB of memory ({error}); use a smaller context."
        ) from None
    if huge_pages and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # a kernel built without them
            region.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(region, np.uint8)[:nbytes]
