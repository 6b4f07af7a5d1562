"""The providers that need only NumPy: `scalar`, the reference, and `numpy`, a quicker matmul."""

import numpy as np

from skainet.backends import PerOpProvider, Provider, hookimpl, tiled_matmuls
from skainet.tensors import Floats
from skainet_backend_scalar import attention, recurrent, rowwise, selection

SKAINET_INTERFACE = 1


def _dot_products(x: Floats, tile: Floats) -> Floats:
    """out[i, j] = x[i] . tile[j]"""
    return np.asarray(np.vecdot(x[:, None, :], tile[None, :, :]))


def _blas_product(x: Floats, tile: Floats) -> Floats:
    return x @ tile.T


class ScalarProvider(PerOpProvider):
    """Every op and encoding, in plain float arithmetic. It defines the right answer."""

    name = "scalar"
    priority = 0
    slow = True
    functions = (
        tiled_matmuls(_dot_products)
        | attention.FUNCTIONS
        | recurrent.FUNCTIONS
        | rowwise.FUNCTIONS
        | selection.FUNCTIONS
    )


class NumpyProvider(PerOpProvider):
    """Matmuls in every encoding, through the BLAS that NumPy was built with."""

    name = "numpy"
    priority = 50
    slow = True
    functions = tiled_matmuls(_blas_product)


@hookimpl
def skainet_providers() -> list[Provider]:
    return [ScalarProvider(), NumpyProvider()]
