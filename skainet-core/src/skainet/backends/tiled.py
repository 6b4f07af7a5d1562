"""Matmuls on packed weights for providers that can only multiply dense floats."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skainet.backends.per_op import Call, Function
from skainet.graph import ops
from skainet.tensors import Floats, Ints, PackedTensor

DenseProduct = Callable[[Floats, Floats], Floats]
"""(x, tile) -> x @ tile.T, for two C-contiguous matrices."""


@dataclass(frozen=True)
class _TileLoop:
    dense_product: DenseProduct

    def product(self, x: Floats, weight: PackedTensor) -> Floats:
        out = np.empty((len(x), weight.n_rows), np.float32)
        start = 0
        for packed in weight.slices(weight.encoding):
            tile = weight.encoding.decode(packed)
            out[:, start : start + len(tile)] = self.dense_product(x, tile)
            start += len(tile)
        return out

    def matmul(self, op: ops.Matmul, call: Call, x: Floats) -> Floats:
        out = self.product(x, op.weight)
        return out + op.bias.decode() if op.bias else out

    def expert_matmul(self, op: ops.ExpertMatmul, call: Call, x: Floats, ids: Ints) -> Floats:
        n_out, n_in = op.experts[0].shape
        inputs = np.broadcast_to(x.reshape(len(x), -1, n_in), (*ids.shape, n_in))
        out = np.empty((*ids.shape, n_out), np.float32)
        for expert in np.unique(ids):
            chosen = ids == expert
            out[chosen] = self.product(inputs[chosen], op.experts[expert])
        return out.reshape(len(x), -1)


def tiled_matmuls(dense_product: DenseProduct) -> dict[type[ops.Op], Function]:
    """The `functions` of a `PerOpProvider` for `Matmul` and `ExpertMatmul`, in every encoding.

    They decode a few rows of a weight at a time, so that no dense copy of it is ever whole.
    """
    loop = _TileLoop(dense_product)
    return {ops.Matmul: loop.matmul, ops.ExpertMatmul: loop.expert_matmul}
