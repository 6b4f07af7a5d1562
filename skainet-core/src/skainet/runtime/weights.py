"""A graph's weights in memory: how much they take, and bringing them in."""

import contextlib
from collections import Counter
from collections.abc import Mapping

from skainet.formats import Checkpoint
from skainet.graph import Graph, ops
from skainet.runtime.memory import fault_in
from skainet.runtime.tracing.events import Label
from skainet.runtime.tracing.trace import Trace
from skainet.tensors import PackedTensor


def mapped_bytes(graph: Graph, stored: Mapping[str, PackedTensor]) -> int:
    """The bytes of the files that the graph reads in place. Views of one tensor count once."""
    viewed: Counter[str] = Counter()
    for tensor in graph.tensors:
        if not tensor.adapter:
            viewed[tensor.name] += tensor.nbytes
    return sum(
        min(nbytes, stored[name].nbytes) if name in stored else nbytes
        for name, nbytes in viewed.items()
    )


def copied_bytes(graph: Graph) -> int:
    """The bytes of the weights that an adapter makes at load."""
    return sum(tensor.nbytes for tensor in graph.tensors if tensor.adapter)


def _read_whole(graph: Graph) -> set[PackedTensor]:
    """All but the tables of which a step only looks up rows."""
    users = (node.op for node in graph.nodes if not isinstance(node.op, ops.Embed))
    return {tensor for op in users for tensor in op.tensors}


def _adapt(tensor: PackedTensor, checkpoint: Checkpoint, trace: Trace | None) -> None:
    label = Label("adapter", str(tensor.adapter), "model", tensor.name, tensor.encoding.name)
    with trace.span(label, tensor.nbytes) if trace else contextlib.nullcontext():
        _ = tensor.data
    if tensor.n_rows > 1:  # a matrix's source would otherwise stay resident beside its copy
        checkpoint.release_pages()


def bring_in(
    graph: Graph, checkpoint: Checkpoint, *, everything: bool, trace: Trace | None
) -> None:
    """Run the adapters, and make resident what a step reads whole, or else `everything`."""
    for tensor in graph.tensors:
        if tensor.adapter:
            _adapt(tensor, checkpoint, trace)
    wanted = _read_whole(graph)
    for tensor in graph.tensors:
        if not tensor.adapter and (everything or tensor in wanted):
            fault_in(tensor.data)
    if trace:
        sizes = {
            "mapped weights": mapped_bytes(graph, checkpoint.tensors),
            "copied weights": copied_bytes(graph),
        }
        for name, nbytes in sizes.items():
            if nbytes:
                trace.allocated(Label("allocation", name, "model"), nbytes, owner=graph)
