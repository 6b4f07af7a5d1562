"""A base for providers that write one Python function for each kind of op."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.backends.provider import Kernel, MatmulRunner, Memory, Provider, Run, Runner
from skainet.graph import IndexInput, Node, Rows, Step, Value
from skainet.graph.ops import Matmul, Op
from skainet.tensors import Ints, PackedTensor

Function = Callable[..., NDArray[Any] | tuple[NDArray[Any], ...]]
Functions = dict[type[Op], Function]


@dataclass(frozen=True)
class Call:
    """What a function may need besides its op and operands."""

    step: Step
    rows: Rows
    """The rows of the result."""
    cache: NDArray[Any]
    """The pages or slots of the op's cache; empty if it has none."""

    def input(self, index: IndexInput) -> Ints:
        """The values of an integer input, such as `op.index`, as (rows, width)."""
        return self.rows.inputs[index.name][:, : self.rows.count].T


class PerOpProvider(Provider):
    """A provider made of `functions`: function(op, call, *inputs) returns the op's outputs."""

    functions: Mapping[type[Op], Function]

    def takes(self, op: Op) -> bool:
        return type(op) in self.functions

    def compile(self, run: Run, kernels: Sequence[Kernel], memory: Memory) -> Runner:
        return _PerOpRunner(self.functions, run.nodes, memory)


@dataclass
class _PerOpRunner(MatmulRunner):
    functions: Mapping[type[Op], Function]
    nodes: tuple[Node, ...]
    memory: Memory

    def __call__(self, clock: NDArray[np.int64] | None) -> None:
        start = time.perf_counter_ns()
        for index, node in enumerate(self.nodes):
            if self.memory.step.cancelled[0]:
                return
            # An op with a cache has tokens to store even when none of its results is wanted.
            if node.cache or self.memory.step.rows(node.domain).count:
                self._run(node)
            if clock is not None:
                clock[index] = time.perf_counter_ns() - start

    def multiply(self, weight: PackedTensor) -> None:
        self._run(replace(self.nodes[0], op=Matmul(weight)))

    def _live_rows(self, value: Value) -> NDArray[Any]:
        return self.memory.values[value][: self.memory.step.rows(value.domain).count]

    @np.errstate(all="ignore")  # overflow and NaN show in the results, as in a native kernel
    def _run(self, node: Node) -> None:
        step = self.memory.step
        cache = self.memory.caches[node.cache] if node.cache else np.empty(0)
        call = Call(step, step.rows(node.domain), cache)
        result = self.functions[type(node.op)](node.op, call, *map(self._live_rows, node.inputs))
        results = result if isinstance(result, tuple) else (result,)
        for value, rows in zip(node.outputs, results, strict=True):
            self._live_rows(value)[:] = rows
