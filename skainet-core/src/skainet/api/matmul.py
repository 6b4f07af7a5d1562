"""One matmul on its own, through the same binding, lowering and program as a model's."""

import os
import threading
from collections.abc import Callable, Hashable
from contextlib import closing
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from skainet.backends import MatmulRunner, bind, registry
from skainet.errors import ArgumentError
from skainet.graph import Builder, Limits
from skainet.runtime.lowering import lower
from skainet.runtime.program import Program
from skainet.runtime.threads import thread_count
from skainet.tensors import Floats, PackedTensor, Placeholder

_SETTINGS = ("SKAINET_BACKEND", "SKAINET_THREADS")
_STEP_BYTES = 16 << 20  # of input and output; more rows than this take several steps
_STEP_ROWS = 4096
_KEPT_BYTES = 64 << 20
_KEPT_PROGRAMS = 32


class _IdlePrograms:
    """A cache of programs by shape and encoding, as compiling costs more than a small product."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, Program] = {}
        self._nbytes = 0
        self._renew_lock()
        if hasattr(os, "register_at_fork"):  # a thread that the child lacks may hold the lock
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def take(self, key: Hashable) -> Program | None:
        with self._lock:
            program = self._programs.pop(key, None)
            self._nbytes -= program.slab.nbytes if program else 0
            return program

    def keep(self, key: Hashable, program: Program) -> None:
        with self._lock:
            if key in self._programs:  # from another thread
                self._drop(key)
            self._programs[key] = program
            self._nbytes += program.slab.nbytes
            while len(self._programs) > _KEPT_PROGRAMS or self._nbytes > _KEPT_BYTES:
                self._drop(next(iter(self._programs)))

    def _drop(self, key: Hashable) -> None:
        program = self._programs.pop(key)
        self._nbytes -= program.slab.nbytes
        program.close()


_idle = _IdlePrograms()


def _floats(values: ArrayLike, name: str) -> Floats:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} is not an array of numbers ({error}).") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    return array.astype(np.float32, copy=False)


def _matrix(weight: PackedTensor | ArrayLike) -> PackedTensor:
    array = weight if isinstance(weight, PackedTensor) else _floats(weight, "weight")
    if len(array.shape) != 2:
        raise ArgumentError(f"weight must have the shape (rows, columns), not {array.shape}.")
    return array if isinstance(array, PackedTensor) else PackedTensor.from_array(array)


def _compile(weight: PackedTensor, rows: int, backend: str | None) -> Program:
    b = Builder()
    graph = b.finish_all_rows(y=b.matmul(b.input(weight.shape[1], "x"), weight))
    limits = Limits(context=rows, rows=rows, outputs=1, sequences=1)
    return Program(lower(graph, bind(graph, backend), limits, thread_count(None)), {})


def _can_serve_any_weight(program: Program) -> bool:
    """Whether a program like this may be kept. A slow provider is to warn at every call."""
    (part,), (runner,) = program.lowered.runs, program.runners
    return isinstance(runner, MatmulRunner) and not (part.weight_copies or part.provider.slow)


def _run_in_steps(program: Program, run: Callable[[], None], x: Floats, out: Floats) -> None:
    rows = program.lowered.limits.rows
    for start in range(0, len(x), rows):
        program.step.tokens.count = count = min(rows, len(x) - start)
        program.inputs["x"][:count] = x[start : start + count]
        run()
        out[start : start + count] = program.results["y"][:count]


def _multiply(x: Floats, weight: PackedTensor, out: Floats, backend: str | None) -> None:
    most_rows = min(_STEP_ROWS, max(64, _STEP_BYTES // (4 * sum(weight.shape))))
    rows = min(most_rows, 1 << (len(x) - 1).bit_length())
    settings = (registry(), backend, *map(os.environ.get, _SETTINGS))
    key = (weight.shape, weight.encoding.name, rows, settings)
    if not (program := _idle.take(key)):
        with closing(_compile(weight, rows, backend)) as own:
            if not _can_serve_any_weight(own):
                return _run_in_steps(own, lambda: own.runners[0](None), x, out)
            program = _compile(Placeholder(weight.shape, weight.encoding), rows, backend)
    runner = cast("MatmulRunner", program.runners[0])
    _run_in_steps(program, lambda: runner.multiply(weight), x, out)
    return _idle.keep(key, program)


def matmul(x: ArrayLike, weight: PackedTensor | ArrayLike, *, backend: str | None = None) -> Floats:
    """x @ weight.T in float32: (..., columns) and (rows, columns) give (..., rows).

    `weight` is a `PackedTensor` or a dense array, and is read where it lies. `backend` names the
    highest provider to use. `native` rounds x to 8 bits for a weight that is stored in blocks.
    """
    values, matrix = _floats(x, "x"), _matrix(weight)
    n_out, n_in = matrix.shape
    if values.shape[-1:] != (n_in,):
        raise ArgumentError(
            f"x has the shape {values.shape}, but its last axis must have the {n_in} columns of "
            f"the weight, whose shape is {matrix.shape}."
        )
    if not isinstance(backend, str | None):
        raise ArgumentError(f"backend must be a name such as 'native', not {backend!r}.")
    out = np.empty((*values.shape[:-1], n_out), np.float32)
    _multiply(values.reshape(-1, n_in), matrix, out.reshape(-1, n_out), backend)
    return out
