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
from numpy.typing import ArrayLike, NDArray

from skainet.errors import ArgumentError
from skainet.runtime.counts import checked_count
from skainet.runtime.tracing.events import NO_STEP, EventRing, Label, Scope, TraceEvent
from skainet.runtime.tracing.perfetto import perfetto_events

_MAX_CAPACITY = 100_000_000
_KEPT_OUTSIDE_STEPS = 4096
_START_BYTES = 256
_process = lru_cache(maxsize=1)(psutil.Process)


class _Watch(NamedTuple):
    trace: "Trace"
    scope: Scope
    step: int


_watching: ContextVar[_Watch | None] = ContextVar("watch", default=None)


class Trace:
    """Records a model's load and steps.

    Pass one to `load(trace=...)`, use the model, and then read `events` or `save` it.

    It keeps the latest `capacity` events inside steps and, apart from those, the latest `steps`
    steps and the events outside steps, so that a long run does not push its load out. Its memory
    is taken at once: 64 bytes an event, which is 2.6 MB by default.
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
        """Write JSON for ui.perfetto.dev, with a track for each scope and a live-bytes counter.

        It never replaces a model's file: one that is binary, or lies beside a config.json.
        """
        self.check_path(path)
        document = {"displayTimeUnit": "ms", "traceEvents": list(perfetto_events(self.events))}
        with _writing(path):
            Path(path).write_text(json.dumps(document, separators=(",", ":")), encoding="utf-8")

    @staticmethod
    def check_path(path: str | os.PathLike[str]) -> None:
        """Raise `ArgumentError` if `save` would refuse this path, as before a long run."""
        target = Path(path)
        with _writing(path):
            if not target.absolute().parent.is_dir():
                raise ArgumentError(
                    f"The trace cannot be written: {path} is in no existing folder."
                )
            if not target.is_file():
                return
            with target.open("rb") as file:
                start = file.read(_START_BYTES)
        in_model_folder = any(
            each.with_name("config.json").exists() for each in (target, target.resolve())
        )
        # Every format of weights has a zero byte among its first numbers.
        if start and b'"traceEvents"' not in start and (b"\0" in start or in_model_folder):
            raise ArgumentError(
                f"{path} may be part of a model, so it will not be replaced; name a new file."
            )

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Record the `with` block as a phase of the model scope."""
        with self.span(Label("phase", name, "model")), self.watch("model"):
            yield

    # The rest is for the runtime.

    def now(self) -> int:
        return time.perf_counter_ns() - self._origin

    def index_of(self, label: Label) -> int:
        with self._lock:
            return self._labels.setdefault(label, len(self._labels))

    def span(self, label: Label, nbytes: int = 0) -> contextlib.AbstractContextManager[None]:
        """Record the `with` block as an event outside steps."""
        return self._timed(self._outside_steps, label, step=NO_STEP, nbytes=nbytes)

    @contextlib.contextmanager
    def step(self, name: str, rows: int) -> Iterator[int]:
        """Record the `with` block as a step, and give its number."""
        with self._lock:
            number, self.n_steps = self.n_steps, self.n_steps + 1
        label = Label("phase", name, "forward")
        with self._timed(self._steps, label, step=number, rows=rows), self.watch("forward", number):
            yield number

    def extend(self, labels: NDArray[np.int64], **figures: ArrayLike) -> None:
        """Record events inside a step, given as `EventRing.extend` takes them."""
        with self._lock:
            self._in_steps.extend(labels, live_bytes=self.live_bytes, **figures)

    def allocated(self, label: Label, nbytes: int, owner: object) -> None:
        """Count bytes as live until `owner` is dropped."""
        self._change(label, nbytes)
        weakref.finalize(owner, self._change, label._replace(kind="release"), -nbytes)

    @contextlib.contextmanager
    def watch(self, scope: Scope, step: int = NO_STEP) -> Iterator[None]:
        """Record what this thread reserves in the `with` block."""
        token = _watching.set(_Watch(self, scope, step))
        try:
            yield
        finally:
            _watching.reset(token)

    @contextlib.contextmanager
    def _timed(self, ring: EventRing, label: Label, **figures: int) -> Iterator[None]:
        start = self.now()
        try:
            yield
        finally:
            figures |= {"start_ns": start, "duration_ns": self.now() - start}
            if label.kind == "phase":
                figures["resident_bytes"] = _process(os.getpid()).memory_info().rss
            self._record(ring, label, **figures)

    def _change(self, label: Label, nbytes: int) -> None:
        watch = _watching.get()
        step = watch.step if watch and watch.trace is self else NO_STEP
        ring = self._outside_steps if step == NO_STEP else self._in_steps
        with self._lock:
            self.live_bytes += nbytes
            self._record(ring, label, step=step, start_ns=self.now(), nbytes=abs(nbytes))

    def _record(self, ring: EventRing, label: Label, **figures: int) -> None:
        with self._lock:
            ring.extend([self.index_of(label)], live_bytes=self.live_bytes, **figures)


@contextlib.contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"The trace cannot be written to {path}: {error.strerror}.") from None


def phase(trace: Trace | None, name: str) -> contextlib.AbstractContextManager[None]:
    """`trace.phase(name)`, or nothing if there is no trace."""
    return trace.phase(name) if trace else contextlib.nullcontext()


def forward_scope(trace: Trace | None) -> contextlib.AbstractContextManager[None]:
    """Count what the `with` block reserves in the forward scope, though no step is running."""
    return trace.watch("forward") if trace else contextlib.nullcontext()


def report_allocation(name: str, nbytes: int, owner: object) -> None:
    """Tell the trace whose phase or step this thread is in, if there is one."""
    if watch := _watching.get():
        watch.trace.allocated(Label("allocation", name, watch.scope), nbytes, owner)
