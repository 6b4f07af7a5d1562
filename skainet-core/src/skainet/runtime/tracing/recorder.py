"""Turns the clocks that runners fill into a trace's events."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skainet.backends import Kernel, PerOpProvider, Runner
from skainet.graph import Node, Step, ops
from skainet.runtime.lowering import LoweredRun
from skainet.runtime.tracing.events import Label
from skainet.runtime.tracing.trace import Trace
from skainet.tensors import F32, PackedTensor


class _Size(NamedTuple):
    """A number of bytes that depends on a step's rows: `unit` for each row, up to `most`."""

    node: Node
    unit: int
    most: float = np.inf

    def at(self, step: Step) -> int:
        return int(min(self.unit * step.rows(self.node.domain).count, self.most))


class _Entry(NamedTuple):
    """An event that every step repeats."""

    label: Label
    kernel: int
    sizes: Sequence[_Size]


def _read_by(node: Node) -> _Size:
    whole = sum(tensor.nbytes for tensor in node.op.tensors)
    if isinstance(node.op, ops.Embed):
        return _Size(node, node.op.table.row_bytes)
    if isinstance(node.op, ops.ExpertMatmul):  # exact for one row; rows may share an expert
        return _Size(node, node.op.experts[0].nbytes * node.inputs[1].width, whole)
    return _Size(node, whole, whole)


def _main_weight(nodes: Sequence[Node]) -> PackedTensor | None:
    weights = (tensor for node in nodes for tensor in node.op.tensors[:1])
    return max(weights, key=lambda tensor: tensor.nbytes, default=None)


def _python_costs(label: Label, index: int, kernel: Kernel) -> Iterator[_Entry]:
    """The extra events of a per-op function: its new arrays, and its decoding of a weight."""
    (node,) = kernel.nodes
    results = [_Size(node, out.width * np.dtype(out.dtype).itemsize) for out in node.outputs]
    for kind in ("allocation", "release"):
        yield _Entry(label._replace(kind=kind, name=f"result of {kernel.name}"), index, results)
    weight = _main_weight(kernel.nodes)
    if weight and weight.encoding != F32:
        read, growth = _read_by(node), F32.row_bytes(weight.shape[-1]) / weight.row_bytes
        decoded = _Size(node, round(read.unit * growth), read.most * growth)
        adapter = label._replace(kind="adapter", name=f"{weight.encoding} to F32")
        yield _Entry(adapter, index, [decoded])


def _entries(part: LoweredRun) -> Iterator[_Entry]:
    # Where a node is split over several kernels, the last of them reads its weights.
    reader = {node: kernel for kernel in part.kernels for node in kernel.nodes}
    for index, kernel in enumerate(part.kernels):
        nodes = [node for node in kernel.nodes if reader[node] is kernel]
        label = Label("kernel", kernel.name, "forward", provider=part.provider.name)
        if weight := _main_weight(nodes):
            label = label._replace(tensor=weight.name, encoding=weight.encoding.name)
        yield _Entry(label, index, [_read_by(node) for node in nodes])
        if isinstance(part.provider, PerOpProvider):
            yield from _python_costs(label, index, kernel)


class RunRecorder:
    """Runs one compiled run with a clock, and records what its kernels did."""

    def __init__(self, trace: Trace, part: LoweredRun, runner: Runner, step: Step) -> None:
        self._trace, self._part, self._runner, self._step = trace, part, runner, step
        self._clock = np.zeros(len(part.kernels) + 1, np.int64)  # the start, then each kernel's end
        self._entries = list(_entries(part))
        self._labels = np.array([trace.index_of(entry.label) for entry in self._entries])
        self._kernels = np.array([entry.kernel for entry in self._entries])
        self._is_kernel = np.array([entry.label.kind == "kernel" for entry in self._entries])
        self._counts: tuple[int, int] | None = None
        self._rows = np.zeros(len(self._entries), np.int64)
        self._nbytes = np.zeros(len(self._entries), np.int64)

    def __call__(self, step_number: int) -> None:
        start = self._trace.now()
        self._runner(self._clock[1:])
        if self._step.cancelled[0]:
            return
        self._measure()
        ran = self._is_kernel | (self._nbytes > 0)
        self._trace.extend(
            self._labels[ran],
            step=step_number,
            rows=self._rows[ran],
            start_ns=start + self._clock[self._kernels[ran]],
            duration_ns=(np.diff(self._clock)[self._kernels] * self._is_kernel)[ran],
            nbytes=self._nbytes[ran],
        )

    def _measure(self) -> None:
        """Work out each event's rows and bytes, unless the step has the shape of the last one."""
        step = self._step
        if self._counts == (counts := (step.tokens.count, step.outputs.count)):
            return
        self._counts = counts
        for index, entry in enumerate(self._entries):
            kernel = self._part.kernels[entry.kernel]
            domains = (value.domain for value in kernel.writes if value.domain != "scratch")
            self._rows[index] = step.rows(next(domains, "tokens")).count
            self._nbytes[index] = sum(size.at(step) for size in entry.sizes)
