"""A provider that keeps its own copies of weights."""

from dataclasses import replace

import numpy as np
import pytest

import skainet
from runtime import synthetic
from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
from skainet.backends import PerOpProvider
from skainet.graph import ops
from skainet.runtime.program import Segment
from skainet.testing import assert_close_per_element


class DenseCopies(PerOpProvider):
    name = "dense"
    priority = 200

    def __init__(self):
        self.functions = {ops.Matmul: lambda op, call, x: x @ op.weight.decode().T}

    def weight_copies(self, run):
        return {node.op.weight: 4 * np.prod(node.op.weight.shape) for node in run.nodes}

    def compile(self, run, kernels, memory):
        def copied(node):
            weight = skainet.PackedTensor.from_array(node.op.weight.decode().copy())
            return replace(node, op=ops.Matmul(weight))

        return super().compile(replace(run, nodes=tuple(map(copied, run.nodes))), kernels, memory)


def test_matmul_never_uses_a_stale_copy(only):
    only(DenseCopies())
    weight = np.ones((2, 8), np.float32)
    for expected in (8, 16, 32):
        assert skainet.matmul(np.ones(8), weight).tolist() == [expected] * 2
        weight *= 2


@pytest.mark.filterwarnings("ignore::skainet.SlowBackendWarning")
def test_the_plan_counts_the_copies_in_place_of_the_file(only, tmp_path):
    only(DenseCopies(), skainet.registry().find("scalar"))
    path = tmp_path / "model.gguf"
    synthetic.write(path)
    plain = prepare(path, backend="scalar", context=32)
    matrices = [n.op.weight for n in plain.lowered.graph.nodes if isinstance(n.op, ops.Matmul)]
    table = plain.lowered.graph.nodes[0].op.table  # still looked up in the file, if it is tied
    owning = prepare(path, context=32)
    copies = owning.plan.copied_weight_bytes - plain.plan.copied_weight_bytes
    assert copies == sum(4 * np.prod(each.shape) for each in matrices)
    unmapped = plain.plan.mapped_weight_bytes - owning.plan.mapped_weight_bytes
    assert unmapped == sum(each.nbytes for each in matrices if each is not table)

    def logits(prepared):
        program, _ = allocate(prepared)
        program.run([Segment([7], 0, 1, {None: [0]})])
        return program.results["logits"][:1]

    assert_close_per_element(logits(owning), logits(plain), 1e-2)
