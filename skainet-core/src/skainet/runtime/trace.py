"""What a model did and when: phases, kernels, adapters and allocations, in bounded memory."""

import contextlib
import json
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from numpy.typing import ArrayLike

from skainet.errors import ArgumentError
from skainet.runtime.counts import checked_count
from skainet.runtime.events import EventRing, Label, Scope, TraceEvent
from skainet.runtime.perfetto import perfetto_events

_MAX_CAPACITY = 100_000_000
_KEPT_OUTSIDE_STEPS = 4096
_process = lru_cache(maxsize=1)(psutil.Process)


class _Watch(NamedTuple):
    trace: "Trace"
    scope: Scope
    step: int | None


_watching: ContextVar[_Watch | None] = ContextVar("watch", default=None)


class Trace:
    """Pass one to `load(trace=...)`, use the model, and then read `events` or `save` it.

    It keeps the latest `capacity` events inside steps and, apart from those, the latest `steps`
    steps and the events outside steps, so that a long run does not push its load out. Its memory
    is taken at once: 56 bytes an event, which is 2.3 MB by default.
    """

    def __init__(self, capacity: int = 32_768, steps: int = 4096) -> None:
        self._origin = time.perf_counter_ns()
        self._lock = threading.RLock()  # a release is recorded from wherever garbage is collected
        self._labels: dict[Label, int] = {}
        self._in_steps = EventRing(checked_count("capacity", capacity, _MAX_CAPACITY))
        self._steps = EventRing(checked_count("steps", steps, _MAX_CAPACITY))
        self._outside_steps = EventRing(_KEPT_OUTSIDE_STEPS)
        self.n_steps = 0
        """How many steps have begun. They are numbered from 0."""
        self.live_bytes = 0
        """What has been allocated and not released, mapped weights included."""

    @property
    def events(self) -> list[TraceEvent]:
        """The events that are kept, in the order of their starts."""
        with self._lock:
            labels = list(self._labels)
            events = [event for ring in self._rings for event in ring.events(labels)]
        return sorted(events, key=lambda event: (event.start_ns, -event.duration_ns))

    @property
    def dropped(self) -> int:
        """How many events have been pushed out by later ones."""
        return sum(ring.dropped for ring in self._rings)

    @property
    def _rings(self) -> tuple[EventRing, ...]:
        return self._outside_steps, self._steps, self._in_steps

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON for ui.perfetto.dev, with a track for each scope and a live-bytes counter."""
        document = {"displayTimeUnit": "ms", "traceEvents": list(perfetto_events(self.events))}
        try:
            Path(path).write_text(json.dumps(document, separators=(",", ":")), encoding="utf-8")
        except OSError as error:
            raise ArgumentError(
                f"The trace cannot be written to {path}: {error.strerror}."
            ) from None

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Record the `with` block as a phase of the model scope."""
        with self.span(Label("phase", name, "model")), self.watch("model", None):
            yield

    # The rest is for the runtime.

    def now(self) -> int:
        return time.perf_counter_ns() - self._origin

    def index_of(self, label: Label) -> int:
        with self._lock:
            return self._labels.setdefault(label, len(self._labels))

    @contextlib.contextmanager
    def span(self, label: Label, nbytes: int = 0) -> Iterator[None]:
        start = self.now()
        try:
            yield
        finally:
            self._record(self._outside_steps, label, None, start, self.now() - start, nbytes)

    @contextlib.contextmanager
    def step(self, name: str, rows: int) -> Iterator[int]:
        """Record the `with` block as a step, and give its number."""
        with self._lock:
            number, self.n_steps = self.n_steps, self.n_steps + 1
        label, start = Label("phase", name, "forward"), self.now()
        try:
            with self.watch("forward", number):
                yield number
        finally:
            self._record(self._steps, label, number, start, self.now() - start, 0, rows)

    def extend(self, labels: ArrayLike, **columns: ArrayLike) -> None:
        """Record events inside a step, given as the columns of an `EventRing`."""
        with self._lock:
            self._in_steps.extend(np.asarray(labels), live_bytes=self.live_bytes, **columns)

    def allocated(self, label: Label, nbytes: int, owner: object) -> None:
        """Count bytes as live until `owner` is dropped."""
        self._change(label, nbytes)
        weakref.finalize(owner, self._change, label._replace(kind="release"), -nbytes)

    def _change(self, label: Label, nbytes: int) -> None:
        watch = _watching.get()
        step = watch.step if watch and watch.trace is self else None
        ring = self._outside_steps if step is None else self._in_steps
        with self._lock:
            self.live_bytes += nbytes
            self._record(ring, label, step, self.now(), 0, abs(nbytes))

    def _record(
        self,
        ring: EventRing,
        label: Label,
        step: int | None,
        start: int,
        duration: int,
        nbytes: int,
        rows: int = 0,
    ) -> None:
        resident = _process(os.getpid()).memory_info().rss if label.kind == "phase" else 0
        with self._lock:
            sizes = nbytes, self.live_bytes, resident
            ring.append(self.index_of(label), step, rows, start, duration, *sizes)

    @contextlib.contextmanager
    def watch(self, scope: Scope, step: int | None) -> Iterator[None]:
        """Record what this thread reserves in the `with` block."""
        token = _watching.set(_Watch(self, scope, step))
        try:
            yield
        finally:
            _watching.reset(token)


def phase(trace: Trace | None, name: str) -> contextlib.AbstractContextManager[None]:
    """`trace.phase(name)`, or nothing if there is no trace."""
    return trace.phase(name) if trace else contextlib.nullcontext()


def forward_scope(trace: Trace | None) -> contextlib.AbstractContextManager[None]:
    """Count what the `with` block reserves in the forward scope, though no step is running."""
    return trace.watch("forward", None) if trace else contextlib.nullcontext()


def report_allocation(name: str, nbytes: int, owner: object) -> None:
    """Tell the trace whose phase or step this thread is in, if there is one."""
    if watch := _watching.get():
        watch.trace.allocated(Label("allocation", name, watch.scope), nbytes, owner)
