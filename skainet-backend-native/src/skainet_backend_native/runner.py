"""Binds lowered kernels to their memory, and replays them in one native call."""

import time
import weakref
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, cast, overload

import numpy as np
from numpy.typing import NDArray

from skainet.backends import Kernel, MatmulRunner, Memory
from skainet.graph import Domain, IndexInput, Value
from skainet.hardware import core_kinds
from skainet.tensors import Ints, PackedTensor
from skainet_backend_native import _native
from skainet_backend_native.cores import affinities, fast_threads
from skainet_backend_native.tuner import Tuner, pairs_of_like_kernels
from skainet_backend_native.tuning import MAX_ROWS, alternatives, default_tuning


@dataclass(frozen=True)
class Target:
    """The program that a kernel appends itself to, and the memory that it works in."""

    program: _native.Program
    domain: _native.Domain
    memory: Memory

    def __getitem__(self, value: Value) -> NDArray[Any]:
        return self.memory.values[value]

    def input(self, index: IndexInput) -> Ints:
        """The array of an integer input in this kernel's domain, as (width, row)."""
        return self.memory.step.rows(cast(Domain, self.domain.name)).inputs[index.name]


@dataclass(frozen=True, eq=False)
class NativeKernel(Kernel):
    """A kernel, as the function that appends it to a C++ program."""

    domain: Domain
    append: Callable[[Target], None]


@overload
def floats(vector: PackedTensor) -> NDArray[np.float32]: ...
@overload
def floats(vector: None) -> None: ...
def floats(vector: PackedTensor | None) -> NDArray[np.float32] | None:
    """An F32 tensor's values: a view, unless its file leaves them misaligned."""
    return None if vector is None else np.require(vector.decode(), requirements="A")


_core_kinds = cache(core_kinds)
_pools: weakref.WeakSet[_native.Pool] = weakref.WeakSet()


def shared_pool() -> _native.Pool:
    """The process's one pool, which lasts as long as a program does. Programs take it a step at a
    time, as two sets of spinning workers would take each other's cores."""
    pool = next(iter(_pools), None) or _native.Pool(affinities(_core_kinds()))
    _pools.add(pool)
    return pool


def _kind(kernel: Kernel) -> Hashable:
    """What kernels that take equally long have in common."""
    values = tuple((value.width, value.domain) for value in kernel.reads + kernel.writes)
    weights = (tensor for node in kernel.nodes for tensor in node.op.tensors[:1])
    windows = tuple(getattr(node.cache, "window", None) for node in kernel.nodes)
    return kernel.name, values, tuple(tensor.encoding.name for tensor in weights), windows


def _tuners(kernels: Sequence[Kernel], threads: int) -> list[Tuner]:
    """One for each class of steps. The kernels are paired only once a second step is due."""
    pairs = cache(lambda: pairs_of_like_kernels([_kind(kernel) for kernel in kernels]))
    fast_cores = fast_threads(_core_kinds(), threads)
    others = partial(alternatives, threads=threads, fast_cores=fast_cores)
    return [
        Tuner(default_tuning(threads, rows), partial(others, rows=rows), len(kernels), pairs)
        for rows in MAX_ROWS
    ]


class NativeRunner(MatmulRunner):
    """Runs a program, and tunes it from its own steps."""

    def __init__(self, build: str, threads: int, kernels: Sequence[Kernel], memory: Memory) -> None:
        self._pool = shared_pool()
        self._step = memory.step
        self._program = _native.Program(build, self._pool, memory.step)
        for kernel in cast(Sequence[NativeKernel], kernels):
            kernel.append(Target(self._program, _native.Domain[kernel.domain], memory))
        self._clock = np.zeros(len(kernels), np.int64)
        self._tuners = _tuners(kernels, threads)

    def __call__(self, clock: NDArray[np.int64] | None) -> None:
        rows = self._step.tokens.count
        tuner = self._tuners[bisect_left(MAX_ROWS, rows)]
        if tuner.is_comparing and clock is None:
            clock = self._clock
        start = time.perf_counter()
        self._program.run(rows, self._step.outputs.count, tuner.table, clock)
        self._latest = tuner, clock, time.perf_counter() - start

    def tune(self) -> None:
        tuner, clock, seconds = self._latest
        if tuner.is_comparing and clock is not None:
            tuner.observe(np.diff(clock, prepend=0))
        else:
            tuner.rest(seconds)

    def tuning(self, rows: int) -> dict[str, int | str]:
        return self._tuners[bisect_left(MAX_ROWS, rows)].best.described()

    def time_tasks(self, threads: int, **changes: Any) -> list[list[list[int]]]:
        """Repeat the last step on one thread, but split as for `threads`, with any other changes
        to the tuning. Gives each kernel's jobs, and for each job its tasks' nanoseconds."""
        rows = self._step.tokens.count
        tuning = default_tuning(threads, rows)._replace(**changes)
        table = np.array([tuning] * len(self._clock), np.int32)
        return self._program.time_tasks(rows, self._step.outputs.count, table)

    def multiply(self, weight: PackedTensor) -> None:
        rows = self._step.tokens.count
        self._program.multiply(rows, self._tuners[bisect_left(MAX_ROWS, rows)].table, weight.data)

    def close(self) -> None:
        vars(self).clear()
