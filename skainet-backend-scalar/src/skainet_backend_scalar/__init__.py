"""The providers that need only NumPy: `scalar`, the reference, and `numpy`, a quicker matmul."""

import numpy as np

from skainet.backends import PerOpProvider, Provider, hookimpl, tiled_matmuls
from skainet.graph import ops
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
    functions = tiled_matmuls(_dot_products) | {
        ops.Activation: rowwise.activation,
        ops.Add: rowwise.add,
        ops.Affine: rowwise.affine,
        ops.Attention: attention.attention,
        ops.Candidates: selection.candidates,
        ops.DeltaRule: recurrent.delta_rule,
        ops.Embed: rowwise.embed,
        ops.ExpertSum: selection.expert_sum,
        ops.Multiply: rowwise.multiply,
        ops.Norm: rowwise.norm,
        ops.Rope: rowwise.rope,
        ops.Route: selection.route,
        ops.Select: selection.select,
        ops.ShortConv: recurrent.short_conv,
        ops.Slice: rowwise.slice_columns,
    }


class NumpyProvider(PerOpProvider):
    """Matmuls in every encoding, through the BLAS that NumPy was built with."""

    name = "numpy"
    priority = 50
    slow = True
    functions = tiled_matmuls(_blas_product)


@hookimpl
def skainet_providers() -> list[Provider]:
    return [ScalarProvider(), NumpyProvider()]
