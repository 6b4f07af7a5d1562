"""The native kernels read nothing past a weight, which may be the end of a mapped file.

A sanitizer sees neither mapped memory nor assembly, so here such a read ends the process.
"""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import skainet
from backends import providers
from skainet import PackedTensor
from skainet.tensors import encodings
from skainet.testing import random_weight

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses mprotect")

PROT_NONE = 0


def before_an_unreadable_page(weight):
    data = weight.data.tobytes()
    end = -(-len(data) // mmap.PAGESIZE) * mmap.PAGESIZE
    region = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    page = ctypes.c_void_p(region[end:].ctypes.data)
    assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), PROT_NONE) == 0
    copy = region[end - len(data) : end].data
    copy[:] = data
    return PackedTensor.from_bytes(copy, weight.encoding.name, weight.shape)


@pytest.mark.parametrize("name", providers.NATIVE)
def test_a_weight_may_end_where_memory_does(name, only):
    only(providers.provider_and_rounding(name)[0])
    for encoding in encodings():
        # Whole vectors of rows and whole spans, which are read in place; then neither.
        for outputs, columns in [(16, 512), (5, 3 * encoding.block_size)]:
            weight = random_weight(encoding.name, (outputs, columns))
            guarded = before_an_unreadable_page(weight)
            x = np.random.default_rng(0).standard_normal((9, columns), np.float32)
            expected = skainet.matmul(x, weight)
            for n_rows in (1, 2, 9):  # as they lie, transposed in registers, and through a panel
                assert np.array_equal(skainet.matmul(x[:n_rows], guarded), expected[:n_rows])
