"""The quantiser's inner loops as kernels, on the process's thread pool."""

import numpy as np

from skainet.backends import Quantizer, Weighting
from skainet.tensors import F32, Bytes, Encoding, Floats
from skainet.tensors.grids import Grid
from skainet_backend_native import _native
from skainet_backend_native.runner import shared_pool

_READ_IN_PLACE = ("F32", "F16", "BF16")
_VALUES_PER_CALL = 1 << 24  # a fraction of a second, after which Ctrl-C and other models get a turn


class NativeQuantizer(Quantizer):
    """Encodes matrices with the C++ kernels, on the shared threads."""

    def __init__(self, build: str, threads: int) -> None:
        self._pool = shared_pool()
        self._kernels = _native.Quantizer(build, self._pool, threads)

    def values_per_call(self, source: Encoding) -> int:
        is_decoded = source.name not in _READ_IN_PLACE
        return super().values_per_call(source) if is_decoded else _VALUES_PER_CALL

    def add_moments(self, x: Floats, moments: Floats) -> None:
        self._kernels.add_moments(x, moments)

    def factor(self, moments: Floats) -> None:
        self._kernels.factor(moments)

    def encode(
        self,
        rows: Bytes,
        source: Encoding,
        grid: Grid,
        trials: Floats,
        weighting: Weighting,
        out: Bytes,
    ) -> float:
        if source.name not in _READ_IN_PLACE:
            rows, source = source.decode(rows).view(np.uint8), F32
        costs = weighting.importance, weighting.order, weighting.feedback
        errors = self._kernels.encode(
            grid, trials, rows, _native.Encoding[source.name], *costs, out
        )
        return float(errors.sum(dtype=np.float64))
