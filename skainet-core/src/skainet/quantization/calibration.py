"""Runs a model on text, its own or the user's, and gathers each matrix's activation statistics."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from skainet.backends import Quantizer
from skainet.backends.packing import Packer
from skainet.backends.quantizer import span_of
from skainet.graph import Graph, Node, Value, ops
from skainet.quantization import forward
from skainet.quantization.forward import Results
from skainet.quantization.statistics import Statistics
from skainet.tensors import Floats, Ints, PackedTensor

_SEED = 0
_FEWEST_SEQUENCES = 16
"""Fewer at once would spend their time reading the weights."""
_CACHE_BYTES, _CACHE_SHARE = 200e6, 1 / 16
"""What the caches may take to run more than that: so many bytes, or this share of the weights'."""


class _DenseSums:
    """The sums for all the matrices that read one value."""

    def __init__(self, node: Node, quantizer: Quantizer) -> None:
        self._columns, self._count, self._quantizer = node.inputs[0].width, 0, quantizer
        span = span_of(self._columns)
        self._moments = np.zeros((self._columns // span, span * (span + 1) // 2), np.float32)
        self.first: Floats | None = None

    def add(self, x: Floats) -> None:
        self._quantizer.add_moments(x, self._moments)
        self._count += len(x)

    def statistics(self) -> Statistics:
        return Statistics.of_moments(self._moments, self._columns, self._count, self.first)


class _ExpertSums:
    """Squares alone: an expert meets too few rows to show how its columns go together."""

    def __init__(self, op: ops.ExpertMatmul) -> None:
        self._squares = np.zeros((len(op.experts), op.experts[0].shape[1]), np.float32)
        self._counts = np.zeros(len(op.experts), np.float32)

    @np.errstate(all="ignore")
    def add(self, x: Floats, ids: Ints) -> None:
        for squares, chosen in zip(np.square(x), ids, strict=True):
            self._squares[chosen] += squares.reshape(-1, self._squares.shape[1])
            self._counts[chosen] += 1

    def statistics(self) -> Statistics:
        return Statistics(self._squares, self._counts)


class _Gatherer:
    """Makes the matmuls' operands results of the graph, and sums them up after each step."""

    def __init__(
        self, graph: Graph, matrices: Mapping[str, PackedTensor], quantizer: Quantizer
    ) -> None:
        self._operands: dict[str, tuple[Value, ...]] = {}
        self._sums: dict[tuple[Value, ...], _DenseSums | _ExpertSums] = {}
        for node in graph.nodes:
            if not isinstance(node.op, ops.Matmul | ops.ExpertMatmul):
                continue
            name, columns = node.op.tensors[0].name, node.op.tensors[0].shape[-1]
            if name not in matrices or columns != matrices[name].shape[-1]:
                continue
            if self._operands.setdefault(name, node.inputs) not in self._sums:
                self._sums[node.inputs] = (
                    _ExpertSums(node.op)
                    if isinstance(node.op, ops.ExpertMatmul)
                    else _DenseSums(node, quantizer)
                )
        values = dict.fromkeys(value for operands in self._sums for value in operands)
        self._names = {value: f"operand {index}" for index, value in enumerate(values)}
        results = {name: value for value, name in self._names.items()}
        self.graph = replace(graph, results={**graph.results, **results})

    def add(self, results: Results) -> None:
        for operands, sums in self._sums.items():
            sums.add(*(results[self._names[value]] for value in operands))

    @np.errstate(all="ignore")
    def add_first_tokens(self, results: Results) -> None:
        for operands, sums in self._sums.items():
            if isinstance(sums, _DenseSums):
                sums.first = results[self._names[operands[0]]].mean(0)

    def statistics(self) -> dict[str, Statistics]:
        found = {operands: sums.statistics() for operands, sums in self._sums.items()}
        return {name: found[operands] for name, operands in self._operands.items()}


def can_generate(graph: Graph) -> bool:
    """Whether the model predicts tokens, and so can write its own calibration text."""
    return "top_ids" in graph.results


def _sample(results: Results, row: int, banned: Collection[int], rng: np.random.Generator) -> int:
    """A token from the graph's candidates, at temperature 1."""
    ids = results["top_ids"][row].tolist()
    scores = np.nan_to_num(results["top_logits"][row]) + rng.gumbel(size=len(ids))
    ranked = (int(ids[index]) for index in np.argsort(-scores))
    return next((token for token in ranked if token >= 0 and token not in banned), 0)


def calibrate(
    graph: Graph,
    matrices: Mapping[str, PackedTensor],
    sequences: Sequence[list[int]],
    *,
    generate_to: int,
    eos_ids: Collection[int],
    packer: Packer,
    advance: Callable[[int], object],
) -> dict[str, Statistics]:
    """The statistics of those of `matrices` that the graph multiplies by, under their names.

    The model continues each sequence, in place, until it has `generate_to` tokens, and may not end
    it. Its text is read only once: as it is written. `advance` is told of each step's tokens.
    """
    graph = graph.with_quantized_caches()  # half the memory, for noise that the sums do not show
    gatherer = _Gatherer(graph, matrices, packer.quantizer)
    if can_generate(graph):
        firsts = [sequence[:1] for sequence in sequences[:_FEWEST_SEQUENCES]]
        for results, _ in forward.steps(gatherer.graph, firsts, 1, len(firsts), packer.threads):
            gatherer.add_first_tokens(results)
    length = max(generate_to, *map(len, sequences))
    room = max(_CACHE_BYTES, _CACHE_SHARE * sum(tensor.nbytes for tensor in graph.tensors))
    affordable = int(room / max(1, forward.sequence_bytes(graph, length)))
    at_once = next((n for n in (forward.MOST_SEQUENCES, 32) if n <= affordable), _FEWEST_SEQUENCES)
    at_once = min(at_once, len(sequences)) if generate_to else 1
    rng = np.random.default_rng(_SEED)
    for results, ends in forward.steps(gatherer.graph, sequences, length, at_once, packer.threads):
        gatherer.add(results)
        for index, row in ends.items():
            if len(sequences[index]) < generate_to:
                sequences[index].append(_sample(results, row, eos_ids, rng))
        advance(len(next(iter(results.values()))))
    return gatherer.statistics()
