"""A graph's weights in memory: how much they take, and bringing them in."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from skainet.formats import Checkpoint
from skainet.graph import Graph, ops
from skainet.runtime.lowering import Lowered
from skainet.runtime.memory import fault_in
from skainet.runtime.tracing.events import Label
from skainet.runtime.tracing.trace import Trace
from skainet.tensors import PackedTensor

_MAX_READERS = 8  # threads that bring weights in; more would only queue at the disk
_BYTES_PER_READER = 256 << 20  # fewer are mapped in before another thread would be of use

Resident = Literal["all", "read whole", "none"]
"""Which mapped weights are in memory after the load: "read whole" leaves out looked-up tables."""


def view_bytes(tensors: Iterable[PackedTensor], stored: Mapping[str, PackedTensor]) -> int:
    """The bytes of the files that these tensors are views of. Views of one tensor count once."""
    viewed: Counter[str] = Counter()
    for tensor in tensors:
        viewed[tensor.name] += tensor.nbytes
    return sum(
        min(nbytes, stored[name].nbytes) if name in stored else nbytes
        for name, nbytes in viewed.items()
    )


def mapped_bytes(graphs: Iterable[Lowered], checkpoints: Sequence[Checkpoint]) -> int:
    """The bytes of the files that these graphs read in place."""
    names = Counter(name for each in checkpoints for name in each.tensors)
    stored = {n: t for each in checkpoints for n, t in each.tensors.items() if names[n] == 1}
    return view_bytes({tensor for each in graphs for tensor in each.mapped_tensors}, stored)


def copied_bytes(graphs: Collection[Lowered]) -> int:
    """The bytes of the weights that adapters and providers make at load."""
    adapted = {tensor for lowered in graphs for tensor in lowered.graph.tensors if tensor.adapter}
    return sum(tensor.nbytes for tensor in adapted) + sum(each.provider_bytes for each in graphs)


def _read_whole(graph: Graph) -> set[PackedTensor]:
    """The weights that a step reads whole: all but the tables in which it looks up rows."""
    users = (node.op for node in graph.nodes if not isinstance(node.op, ops.Embed))
    return {tensor for op in users for tensor in op.tensors}


def _adapt(tensor: PackedTensor, checkpoints: Sequence[Checkpoint], trace: Trace | None) -> None:
    label = Label("adapter", str(tensor.adapter), "model", tensor.name, tensor.encoding.name)
    with trace.span(label, tensor.nbytes) if trace else contextlib.nullcontext():
        _ = tensor.data  # the first access runs the adapter, and keeps its result
    if tensor.n_rows > 1:  # a matrix's source would otherwise stay resident beside its copy
        _release_pages(checkpoints)


def _map_in(lowered: Lowered, resident: Resident) -> None:
    """Touch the pages of mapped weights, so that the first step does not wait for the disk."""
    if resident == "none":
        return
    wanted = set(lowered.mapped_tensors) if resident == "all" else _read_whole(lowered.graph)
    blocks = [tensor.data for tensor in lowered.mapped_tensors if tensor in wanted]
    wanted_threads = sum(block.nbytes for block in blocks) // _BYTES_PER_READER
    if (threads := min(wanted_threads, lowered.runs[0].run.threads, _MAX_READERS)) > 1:
        with ThreadPoolExecutor(threads, "skainet-reader") as readers:
            list(readers.map(fault_in, blocks))
    else:
        for block in blocks:
            fault_in(block)


def _release_pages(checkpoints: Sequence[Checkpoint]) -> None:
    for checkpoint in checkpoints:
        checkpoint.release_pages()


def drop_copied_pages(
    graphs: Collection[Lowered], checkpoints: Sequence[Checkpoint], resident: Resident
) -> None:
    """After compiling, let go of the file's pages that providers have made their own copies of."""
    if any(part.weight_copies for lowered in graphs for part in lowered.runs):
        _release_pages(checkpoints)
        for lowered in graphs:
            _map_in(lowered, resident)


def bring_in(
    graphs: Collection[Lowered],
    checkpoints: Sequence[Checkpoint],
    resident: Resident,
    trace: Trace | None,
) -> None:
    """Run the adapters, and bring in the mapped weights that are to be `resident`."""
    for tensor in dict.fromkeys(tensor for each in graphs for tensor in each.graph.tensors):
        if tensor.adapter:
            _adapt(tensor, checkpoints, trace)
    for lowered in graphs:
        _map_in(lowered, resident)
    if trace:
        sizes = {
            "mapped weights": mapped_bytes(graphs, checkpoints),
            "copied weights": copied_bytes(graphs),
        }
        owner = next(iter(graphs)).graph
        for name, nbytes in sizes.items():
            if nbytes:
                trace.allocated(Label("allocation", name, "model"), nbytes, owner=owner)
