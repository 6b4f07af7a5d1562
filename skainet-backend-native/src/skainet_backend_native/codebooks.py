"""Gives the kernels their codebooks, which come from the `gguf` package on first use."""

from functools import cache

import gguf
import numpy as np

from skainet_backend_native import _native


@cache
def load_codebook(encoding: str) -> None:
    """Load an encoding's codebook, if it has one.

    An entry's levels are packed into 16 bits, so that a vector register holds dozens of entries.
    Values 0 to 3 have the nibbles at bits 0, 8, 4 and 12, which one shift spreads over a word's
    bytes. In an entry of eight, values 4 to 7 have the upper two bits of those nibbles.
    """
    quant = getattr(gguf.quants, encoding, None)
    if not (quant and quant.grid_hex):
        return
    quant.init_grid()
    values = np.array(quant.grid_map)  # in rising order
    levels = values.searchsorted(quant.grid.reshape(quant.grid_shape))
    shifts = np.array([0, 8, 4, 12, 2, 10, 6, 14][: quant.grid_shape[1]])
    entries = (levels << shifts).sum(axis=1)
    signed = np.outer([1, -1], np.pad(values, (0, 8 - len(values))))
    _native.set_codebook(_native.Encoding[encoding], entries.tolist(), signed.ravel().tolist())
