"""Both matmul ops, for a `PerOpProvider` that knows only how to multiply two matrices."""

from collections.abc import Callable

import numpy as np

from skainet.backends.per_op import Call, Functions
from skainet.graph import ops
from skainet.tensors import Floats, Ints, PackedTensor


def matmul_functions(
    product: Callable[[Floats, PackedTensor], Floats],
) -> Functions:
    """The `functions` for `Matmul` and `ExpertMatmul`, given (x, weight) -> x @ weight.T."""

    def matmul(op: ops.Matmul, call: Call, x: Floats) -> Floats:
        out = product(x, op.weight)
        return out + op.bias.decode() if op.bias else out

    def expert_matmul(op: ops.ExpertMatmul, call: Call, x: Floats, ids: Ints) -> Floats:
        n_out, n_in = op.experts[0].shape
        inputs = np.broadcast_to(x.reshape(len(x), -1, n_in), (*ids.shape, n_in))
        out = np.empty((*ids.shape, n_out), np.float32)
        for expert in np.unique(ids):
            chosen = ids == expert
            out[chosen] = product(inputs[chosen], op.experts[expert])
        if op.bias:
            out += op.bias.decode()[ids]
        return out.reshape(len(x), -1)

    return {ops.Matmul: matmul, ops.ExpertMatmul: expert_matmul}


def tiled_matmuls(
    dense_product: Callable[[Floats, Floats], Floats],
) -> Functions:
    """`matmul_functions` for every encoding, given (x, tile) -> x @ tile.T on C-contiguous floats.

    A few rows of a weight are decoded at a time, so that no dense copy of it is ever whole.
    """

    def product(x: Floats, weight: PackedTensor) -> Floats:
        out = np.empty((len(x), weight.n_rows), np.float32)
        start = 0
        for packed in weight.slices(weight.encoding):
            tile = weight.encoding.decode(packed)
            out[:, start : start + len(tile)] = dense_product(x, tile)
            start += len(tile)
        return out

    return matmul_functions(product)
