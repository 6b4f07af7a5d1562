"""Chooses each matrix's encoding, for the least total cost within a number of bytes."""

from collections.abc import Mapping

import gguf
import numpy as np

from skainet.formats.extents import aligned
from skainet.tensors import Encoding, PackedTensor


def stored_bytes(matrix: PackedTensor, encoding: Encoding | None = None) -> int:
    """What a tensor takes in a GGUF file, in its own encoding or another."""
    n_bytes = matrix.n_rows * (encoding or matrix.encoding).row_bytes(matrix.shape[-1])
    return aligned(n_bytes, gguf.GGUF_DEFAULT_ALIGNMENT)


def cheapest_within(
    budget: int, matrices: Mapping[str, PackedTensor], costs: Mapping[str, Mapping[Encoding, float]]
) -> dict[str, Encoding]:
    """From the smallest encodings, keep making the change that fits and gains most for a byte."""
    names = list(costs)
    options = [
        (index, encoding, stored_bytes(matrices[name], encoding), cost)
        for index, name in enumerate(names)
        for encoding, cost in costs[name].items()
    ]
    options.sort(key=lambda option: (option[0], *option[2:]))
    owners, encodings, sizes, prices = map(np.array, zip(*options, strict=True))
    chosen = np.searchsorted(owners, range(len(names)))
    while True:
        growth, gain = sizes - sizes[chosen[owners]], prices[chosen[owners]] - prices
        fits = (growth > 0) & (growth <= budget - sizes[chosen].sum()) & (gain > 0)
        if not fits.any():
            return dict(zip(names, encodings[chosen], strict=True))
        best = np.where(fits, gain / growth.clip(1), 0).argmax()
        chosen[owners[best]] = best
