"""A graph's weights in memory: how much they take, and bringing them in."""

import contextlib
from collections import Counter
from collections.abc import Mapping

from skainet.graph import Graph, ops
from skainet.runtime.events import Label
from skainet.runtime.memory import fault_in, let_go
from skainet.runtime.trace import Trace
from skainet.tensors import PackedTensor

Stored = Mapping[str, PackedTensor]
"""A checkpoint's tensors, by name."""


def mapped_bytes(graph: Graph, stored: Stored) -> int:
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


def _adapt(tensor: PackedTensor, stored: Stored, trace: Trace | None) -> None:
    label = Label("adapter", str(tensor.adapter), "model", tensor.name, tensor.encoding.name)
    with trace.span(label, tensor.nbytes) if trace else contextlib.nullcontext():
        _ = tensor.data
    source = stored.get(tensor.name)
    if source and not source.adapter:
        let_go(source.data)


def bring_in(graph: Graph, stored: Stored, *, everything: bool, trace: Trace | None) -> None:
    """Run the adapters, and make resident what a step reads whole, or else `everything`."""
    for tensor in graph.tensors:
        if tensor.adapter:
            _adapt(tensor, stored, trace)
    wanted = _read_whole(graph)
    for tensor in graph.tensors:
        if not tensor.adapter and (everything or tensor in wanted):
            fault_in(tensor.data)
    if trace:
        sizes = {
            "mapped weights": mapped_bytes(graph, stored),
            "copied weights": copied_bytes(graph),
        }
        for name, nbytes in sizes.items():
            if nbytes:
                trace.allocated(Label("allocation", name, "model"), nbytes, owner=graph)
