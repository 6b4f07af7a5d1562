"""A backend with one kernel: a matmul on Q8_0 weights, straight from their blocks."""

import numpy as np

from skainet.backends import PerOpProvider, hookimpl, matmul_functions
from skainet.graph import ops

SKAINET_INTERFACE = 1

BLOCK = np.dtype([("scale", "<f2"), ("codes", "i1", 32)])


def q8_0_product(x, weight):
    blocks = weight.data.view(BLOCK)  # (rows, blocks in a row)
    sums = np.einsum("tbi,rbi->trb", x.reshape(len(x), -1, 32), blocks["codes"])
    return (sums * blocks["scale"]).sum(axis=2)


class ExampleProvider(PerOpProvider):
    name = "example"
    priority = 60
    functions = matmul_functions(q8_0_product)

    def takes(self, op):
        return isinstance(op, ops.Matmul) and op.weight.encoding.name == "Q8_0"


@hookimpl
def skainet_providers():
    return [ExampleProvider()]
