"""What a backend implements. `PerOpProvider` is the short way to do it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.backends.quantizer import Quantizer
from skainet.graph import CacheSpec, Limits, Node, Step, Value
from skainet.graph.ops import Op
from skainet.tensors import PackedTensor


@dataclass(frozen=True)
class Run:
    """Consecutive nodes that are bound to one provider."""

    nodes: tuple[Node, ...]
    exports: frozenset[Value]
    """The values that are read after the run. Any other may be fused away."""
    limits: Limits
    threads: int


@dataclass(frozen=True, eq=False)
class Kernel:
    """A unit of work, as the memory plan and traces see it: nodes fused, or a part of one.

    A value has memory from the first kernel that writes it to the last that reads it, so scratch
    is a value that is written and never read. What a kernel writes never overlaps what it reads.
    """

    name: str
    nodes: tuple[Node, ...]
    reads: tuple[Value, ...]
    writes: tuple[Value, ...]


@dataclass(frozen=True)
class Memory:
    """Everything that a step touches besides the weights. No address changes afterwards."""

    values: Mapping[Value, NDArray[Any]]
    """Each as (most rows, width), aligned to 64 bytes."""
    caches: Mapping[CacheSpec, NDArray[Any]]
    """Each as (pages or slots, *unit_shape)."""
    step: Step


class Runner(ABC):
    """A compiled run."""

    @abstractmethod
    def __call__(self, clock: NDArray[np.int64] | None) -> None:
        """Run the kernels on the step's rows, returning early once it is cancelled.

        Given a clock, set clock[i] to the nanoseconds from this call to the end of kernel i.
        """

    def tune(self) -> None:  # noqa: B027
        """Learn from the step that has just run whole. The result may change speed, never bits."""

    def tuning(self, rows: int) -> Mapping[str, int | str]:
        """What the runner has chosen so far for steps of this many rows, for people to read."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release threads and anything else that should not wait for the garbage collector."""


class MatmulRunner(Runner):
    """A runner that can be given its weight at each call, so that `skainet.matmul` can reuse it."""

    @abstractmethod
    def multiply(self, weight: PackedTensor) -> None:
        """Run a lone `Matmul` that was compiled for a `Placeholder`. Do not keep the weight."""


class Provider(ABC):
    """A set of kernels. For each op, the provider of highest priority that takes it runs it."""

    name: str
    priority: int
    slow: bool = False
    """Whether users should be warned when an op falls to this provider."""
    batch_invariant: bool = False
    """Whether a row's result has the same bits whatever the other rows and the thread count.

    If not, the engine lets nothing that depends on timing decide which rows share a step.
    """

    def probe(self) -> str | None:
        """None if the provider can run here, or else why not. Load libraries here."""
        return None

    def instruction_set(self) -> str | None:
        """What the kernels run on, for `skainet backends`; asked only after a good probe."""
        return None

    def builds(self) -> Mapping[str, str | None]:
        """If it has several instruction sets: for each, None if it can run here, or why not."""
        return {}

    def with_build(self, name: str) -> "Provider":
        """A provider, ready to use, that runs this one of `builds`, for "provider:build"."""
        return self

    def compiler(self) -> str | None:
        """The name and version of what compiled the kernels, for `skainet race --json`."""
        return None

    @abstractmethod
    def takes(self, op: Op) -> bool:
        """Whether the provider runs an op of this kind, encoding and shape. Read no tensor data."""

    def lower(self, run: Run) -> Sequence[Kernel]:
        """The kernels that do the run, with their fusions and scratch. Read no tensor data."""
        return [Kernel(node.op.kind, (node,), node.inputs, node.outputs) for node in run.nodes]

    def weight_copies(self, run: Run) -> Mapping[PackedTensor, int]:
        """The weights that `compile` will copy, and the bytes of main memory that each copy takes.

        The memory plan counts the copy in place of the file's pages. Read no tensor data.
        """
        return {}

    def quantizer(self, threads: int) -> Quantizer | None:
        """Faster inner loops for `convert` and `quantize=`, if the provider has them."""
        return None

    @abstractmethod
    def compile(self, run: Run, kernels: Sequence[Kernel], memory: Memory) -> Runner:
        """Bind the kernels that `lower` gave to their memory, and make the `weight_copies`."""
