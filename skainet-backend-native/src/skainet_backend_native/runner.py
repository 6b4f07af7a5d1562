"""Binds lowered kernels to their memory, and replays them in one native call."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast, overload

import numpy as np
from numpy.typing import NDArray

from skainet.backends import Kernel, Memory, Runner
from skainet.graph import Domain, Value
from skainet.tensors import PackedTensor
from skainet_backend_native import _native


@dataclass(frozen=True)
class Target:
    """The program that a kernel appends itself to, and the memory that it works in."""

    program: _native.Program
    domain: _native.Domain
    memory: Memory

    def __getitem__(self, value: Value) -> NDArray[Any]:
        return self.memory.values[value]


@dataclass(frozen=True, eq=False)
class NativeKernel(Kernel):
    domain: Domain
    append: Callable[[Target], None]


@overload
def floats(vector: PackedTensor) -> NDArray[np.float32]: ...
@overload
def floats(vector: None) -> None: ...
def floats(vector: PackedTensor | None) -> NDArray[np.float32] | None:
    """An F32 tensor's values: a view, unless its file leaves them misaligned."""
    return None if vector is None else np.require(vector.decode(), requirements="A")


# Programs share a pool, as two sets of spinning workers would take each other's cores.
_pools: weakref.WeakValueDictionary[int, _native.Pool] = weakref.WeakValueDictionary()


class NativeRunner(Runner):
    def __init__(self, build: str, threads: int, kernels: Sequence[Kernel], memory: Memory) -> None:
        self._pool = _pools[threads] = _pools.get(threads) or _native.Pool(threads)
        self._step = memory.step
        self._program = _native.Program(build, self._pool, memory.step)
        for kernel in cast(Sequence[NativeKernel], kernels):
            kernel.append(Target(self._program, _native.Domain[kernel.domain], memory))

    def __call__(self, clock: NDArray[np.int64] | None) -> None:
        self._program.run(self._step.tokens.count, self._step.outputs.count, clock)

    def close(self) -> None:
        vars(self).clear()
