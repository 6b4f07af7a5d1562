"""Measures what quantising each matrix costs the model, in each encoding that it might get.

A probe quantises a few matrices, those of one role in neighbouring layers, and measures how far the
model's results move. The cost of another encoding is in proportion to its weighted squared error,
with that of the activations' rounding.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from statistics import median

import numpy as np

from skainet.architectures.weights import split_name
from skainet.backends import Weighting
from skainet.backends.packing import Packer
from skainet.graph import Graph, ops
from skainet.quantization import forward
from skainet.quantization.statistics import Statistics
from skainet.tensors import Encoding, Floats, PackedTensor, encoding_named
from skainet.tensors.divergence import kl_divergence, log_softmax

_N_BANDS = 3
_SAMPLED_ROWS = 32
_MOST_SPREAD = 1.5

Costs = dict[Encoding, float]


def probe_groups(names: Iterable[str]) -> list[list[str]]:
    """The matrices that are probed together."""
    parts = {name: split_name(name) for name in names}
    n_layers = 1 + max((layer or 0 for layer, _ in parts.values()), default=0)
    groups = defaultdict(list)
    for name, (layer, role) in parts.items():
        groups[role, (layer or 0) * _N_BANDS // n_layers].append(name)
    return list(groups.values())


def near_median(costs: Mapping[str, Costs]) -> dict[str, Costs]:
    """Keep each cost of a group near the group's median for that encoding.

    In a matrix that builds the attention sink, one huge activation decides the weighted errors,
    which then say little of the other tokens: it could seem to need no bits at all.
    """

    def kept(encoding: Encoding, cost: float) -> float:
        middle = median(each[encoding] for each in costs.values() if encoding in each)
        return min(max(cost, middle / _MOST_SPREAD), middle * _MOST_SPREAD)

    return {name: {e: kept(e, cost) for e, cost in each.items()} for name, each in costs.items()}


class Prober:
    """Runs probes on one graph, whose matrices have their GGUF names."""

    def __init__(
        self,
        graph: Graph,
        sequences: Sequence[list[int]],
        packer: Packer,
        weightings: Callable[[str], Sequence[Weighting]],
        statistics: Mapping[str, Statistics],
    ) -> None:
        self._graph, self._sequences = graph, sequences
        self._packer, self._weightings, self._statistics = packer, weightings, statistics
        self._expected = list(self._outputs(graph))

    def costs(self, choices: Mapping[str, Sequence[Encoding]]) -> dict[str, Costs]:
        """Probe a group of matrices, and give the cost of each in each of its encodings."""
        errors = {name: dict.fromkeys(encodings, 0.0) for name, encodings in choices.items()}
        probed_errors = dict.fromkeys(choices, 1e-30)

        @cache
        def probed(matrix: PackedTensor, expert: int = 0) -> PackedTensor:
            weightings = self._weightings(matrix.name)
            own = [weightings[expert % len(weightings)]]
            if matrix.shape[-1] != len(own[0].importance):  # a part of its columns
                return matrix
            sample, probe = _some_rows(matrix), _probe_for(matrix)
            for encoding in set(choices[matrix.name]) - {matrix.encoding}:
                errors[matrix.name][encoding] += self._error(sample, encoding, own)
            probed_errors[matrix.name] += self._error(sample, probe, own, thorough=False)
            data, _ = self._packer.encode(replace(matrix), probe, own, thorough=False)
            return PackedTensor.from_bytes(data, probe, matrix.shape, matrix.name)

        nodes = tuple(
            replace(node, op=_with_matrices(node.op, probed))
            if node.op.tensors and node.op.tensors[0].name in choices
            else node
            for node in self._graph.nodes
        )
        share = self._distance(replace(self._graph, nodes=nodes)) / len(choices)
        return near_median(
            {
                name: {each: share * error / probed_errors[name] for each, error in found.items()}
                for name, found in errors.items()
            }
        )

    def _error(
        self,
        rows: PackedTensor,
        encoding: Encoding,
        weightings: Sequence[Weighting],
        *,
        thorough: bool = True,
    ) -> float:
        """The squared error of these rows' products, summed, in a typical activation's units."""
        _, error = self._packer.encode(rows, encoding, weightings, thorough=thorough)
        if statistics := self._statistics.get(rows.name):
            noise = statistics.rounding_noise(encoding.block_size)
            error += float((np.square(rows.decode()) * noise).sum())
        return error

    def _outputs(self, graph: Graph) -> Iterable[Floats]:
        results = forward.outputs(graph, self._sequences, self._packer.threads)
        return map(log_softmax, results) if "logits" in graph.results else results

    @np.errstate(all="ignore")
    def _distance(self, graph: Graph) -> float:
        """The KL divergence from the source, or for an encoder the squared distance.

        A sequence is one step. Its first row is left out: any error can throw that one far off.
        """
        total = 0.0
        for expected, actual in zip(self._expected, self._outputs(graph), strict=True):
            is_decoder = "logits" in graph.results
            parts = kl_divergence(expected, actual) if is_decoder else np.square(expected - actual)
            total += float(np.nansum(parts[1:], dtype=np.float64))
        return max(total, 1e-9)


def _probe_for(matrix: PackedTensor) -> Encoding:
    """An encoding that is quick to write, and that cannot hold the matrix's values exactly."""
    return encoding_named("IQ4_NL" if matrix.encoding.name.startswith("Q4") else "Q4_0")


def _some_rows(matrix: PackedTensor) -> PackedTensor:
    rows = np.ascontiguousarray(matrix.data[:: -(-matrix.n_rows // _SAMPLED_ROWS)])
    return PackedTensor.from_bytes(
        rows, matrix.encoding, (len(rows), matrix.shape[-1]), matrix.name
    )


def _with_matrices(op: ops.Op, change: Callable[..., PackedTensor]) -> ops.Op:
    match op:
        case ops.Embed():
            return replace(op, table=change(op.table))
        case ops.Matmul():
            return replace(op, weight=change(op.weight))
        case ops.ExpertMatmul():
            return replace(op, experts=tuple(map(change, op.experts, range(len(op.experts)))))
    return op
