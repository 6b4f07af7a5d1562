"""The binding to CBLAS's single-precision matrix product."""

import cffi
import numpy as np

from skainet.tensors import Floats

# Since macOS 13.3 the maintained routine has a suffix. Both take 32-bit integers.
_SYMBOLS = ("cblas_sgemm$NEWLAPACK", "cblas_sgemm")
_DECLARATION = """
    void {}(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
            const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc);
"""
_ROW_MAJOR, _NO_TRANSPOSE, _TRANSPOSE = 101, 111, 112


class Sgemm:
    """(x, tile) -> x @ tile.T. Raises OSError if the library or the routine is missing."""

    def __init__(self, library: str) -> None:
        self._ffi = cffi.FFI()
        self._ffi.cdef("".join(map(_DECLARATION.format, _SYMBOLS)))
        self._library = self._ffi.dlopen(library)
        found = [symbol for symbol in _SYMBOLS if hasattr(self._library, symbol)]
        if not found:
            raise OSError(f"{library} has no cblas_sgemm")
        self.symbol = found[0]

    def __call__(self, x: Floats, tile: Floats) -> Floats:
        (m, k), n = x.shape, len(tile)
        out = np.empty((m, n), np.float32)
        # A tensor in a SafeTensors file need not be aligned.
        aligned = (np.require(matrix, np.float32, ["C", "A"]) for matrix in (x, tile, out))
        a, b, c = (self._ffi.from_buffer("float[]", matrix.data) for matrix in aligned)
        sgemm = getattr(self._library, self.symbol)
        sgemm(_ROW_MAJOR, _NO_TRANSPOSE, _TRANSPOSE, m, n, k, 1.0, a, k, b, k, 0.0, c, n)
        return out
