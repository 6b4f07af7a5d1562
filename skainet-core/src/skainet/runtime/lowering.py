"""From a graph to kernels with places in a slab. Nothing is read or allocated yet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from operator import itemgetter

from skainet.backends import Binding, Kernel, Provider, Run
from skainet.graph import Graph, Limits, Node, ops
from skainet.runtime.slab import SlabLayout, place
from skainet.tensors import PackedTensor


@dataclass(frozen=True)
class LoweredRun:
    """A run with its provider's kernels."""

    provider: Provider
    run: Run
    kernels: tuple[Kernel, ...]
    weight_copies: Mapping[PackedTensor, int]


@dataclass(frozen=True)
class Lowered:
    """A graph as kernels and a slab layout: what the plan counts and `Program` allocates."""

    graph: Graph
    limits: Limits
    runs: tuple[LoweredRun, ...]
    slab: SlabLayout

    @property
    def batch_invariant(self) -> bool:
        """Whether a row's results have the same bits whatever else its step holds."""
        return all(part.provider.batch_invariant for part in self.runs)

    @cached_property
    def mapped_tensors(self) -> tuple[PackedTensor, ...]:
        """The weights that steps read from the file, as no adapter or provider copies them."""
        found = (
            tensor
            for part in self.runs
            for node in part.run.nodes
            for tensor in node.op.tensors
            if not tensor.adapter and tensor not in part.weight_copies
        )
        return tuple(dict.fromkeys(found))

    @property
    def provider_bytes(self) -> int:
        """The size of the providers' own copies of weights."""
        return sum(sum(part.weight_copies.values()) for part in self.runs)

    @property
    def bindings(self) -> tuple[Binding, ...]:
        return tuple(
            Binding.of(node.op, part.provider) for part in self.runs for node in part.run.nodes
        )


def _cut(
    graph: Graph, providers: Sequence[Provider], in_pieces: bool
) -> Iterator[tuple[Provider, tuple[Node, ...]]]:
    ends = (in_pieces and isinstance(node.op, ops.Attention) for node in graph.nodes[:-1])
    keys = zip(providers, accumulate(ends, initial=0), strict=True)
    for (provider, _), group in groupby(zip(keys, graph.nodes, strict=True), itemgetter(0)):
        yield provider, tuple(node for _, node in group)


def lower(
    graph: Graph,
    providers: Sequence[Provider],
    limits: Limits,
    threads: int,
    *,
    in_pieces: bool = False,
) -> Lowered:
    """Cut the graph into runs of one provider (one is given for each node), and lower each.

    With `in_pieces`, every attention op ends a run too, so that a long step can pause there.
    """
    cuts = list(_cut(graph, providers, in_pieces))
    read_later = set(graph.results.values())
    runs: list[LoweredRun] = []
    for provider, nodes in reversed(cuts):
        written = {value for node in nodes for value in node.outputs}
        run = Run(nodes, frozenset(written & read_later), limits, threads)
        copies = provider.weight_copies(run)
        runs.insert(0, LoweredRun(provider, run, tuple(provider.lower(run)), copies))
        read_later.update(value for node in nodes for value in node.inputs)
    kernels = [kernel for part in runs for kernel in part.kernels]
    return Lowered(graph, limits, tuple(runs), place(graph, kernels, limits))
