"""Packs a matrix in another encoding, with the best quantiser that a provider offers."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

import numpy as np

from skainet.backends.quantizer import Quantizer, Weighting
from skainet.backends.registry import registry
from skainet.errors import SlowBackendWarning
from skainet.tensors import Bytes, Encoding, Floats, PackedTensor
from skainet.tensors.grids import GRIDS, Grid
from skainet.tensors.packed import not_finite


def is_searched(encoding: Encoding) -> bool:
    """Whether the quantiser searches for this encoding's scales. At 8 bits that gains nothing."""
    return encoding in GRIDS and encoding.block_bytes < encoding.block_size


@cache
def trials_for(grid: Grid, *, thorough: bool) -> Floats:
    """Where the search puts a group's anchors: around the ends of the grid, so that some trials
    clip the extremes and others leave levels unused."""
    if not is_searched(grid.encoding):
        return np.empty((0, 2), np.float32)
    step = grid.top / 15 if grid.levels else 1
    if grid.has_offset:
        beyond = np.linspace(-0.6, 0.9, 6) if thorough else np.linspace(-0.1, 0.4, 2)
        return np.array(list(product(-beyond, grid.top + beyond)), np.float32)
    reach = max(1, grid.zero / step / 8)
    beyond = step * reach * (np.linspace(-1.2, 1.0, 18) if thorough else np.linspace(-0.6, 0.6, 4))
    ends = [*-beyond, *(grid.top + beyond if thorough or grid.levels else ())]
    return np.array([(grid.zero, end) for end in ends], np.float32)


@dataclass(frozen=True)
class Packer:
    """Encodes matrices on a number of threads."""

    threads: int = 1

    @cached_property
    def quantizer(self) -> Quantizer:
        """That of the highest provider that has one, or else the reference."""
        offers = (provider.quantizer(self.threads) for provider in registry().available())
        return next(filter(None, offers), None) or Quantizer()

    def warn_if_slow(self) -> None:
        if type(self.quantizer) is Quantizer:
            message = f"Quantising falls to the slow reference; {registry().native_hint()}."
            warnings.warn(message, SlowBackendWarning, stacklevel=2)

    def packed(self, matrix: PackedTensor, encoding: Encoding) -> PackedTensor:
        """The matrix in an encoding, uncalibrated. It is made when its data is first used."""
        if encoding == matrix.encoding or encoding not in GRIDS:
            return matrix.encoded(encoding)

        def read() -> Bytes:  # from a twin, so that a copy between is not kept
            return self.encode(replace(matrix), encoding, thorough=False)[0]

        adapter = f"{matrix.encoding} to {encoding}"
        return PackedTensor(matrix.name, matrix.shape, encoding, read, adapter)

    def encode(
        self,
        matrix: PackedTensor,
        encoding: Encoding,
        weightings: Sequence[Weighting] = (),
        *,
        thorough: bool = True,
    ) -> tuple[Bytes, float]:
        """The matrix's rows in one of `GRIDS`, and their weighted squared error.

        The weightings are for equal shares of the rows: one for a matrix, or one for each expert.
        """
        grid, quantizer, columns = GRIDS[encoding], self.quantizer, matrix.shape[-1]
        trials = trials_for(grid, thorough=thorough)
        weightings = weightings or [Weighting.of(np.ones(columns, np.float32))]
        out = np.empty((matrix.n_rows, encoding.row_bytes(columns)), np.uint8)
        share = matrix.n_rows // len(weightings)
        step = max(1, quantizer.values_per_call(matrix.encoding) // columns // 16) * 16
        error = 0.0
        for index, weighting in enumerate(weightings):
            for start in range(index * share, (index + 1) * share, step):
                rows = slice(start, min(start + step, (index + 1) * share))
                source = matrix.data[rows], matrix.encoding
                error += quantizer.encode(*source, grid, trials, weighting, out[rows])
        if not math.isfinite(error):
            raise not_finite(matrix.name)
        return out, error
