"""Trace events, and the fixed ring of records in which they are kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Kind = Literal["phase", "kernel", "adapter", "allocation", "release"]
Scope = Literal["model", "forward"]


class Label(NamedTuple):
    """The part of an event that repeats from step to step."""

    kind: Kind
    name: str
    scope: Scope
    tensor: str | None = None
    encoding: str | None = None
    provider: str | None = None


@dataclass(frozen=True, slots=True)
class TraceEvent:
    """One thing that happened. An adapter is any conversion or copy of a weight."""

    kind: Kind
    name: str
    scope: Scope
    """"model" for what lasts as long as the model, "forward" for what steps use and do."""
    tensor: str | None
    encoding: str | None
    provider: str | None
    step: int | None
    """The number of the step, or None outside steps. A step is itself a phase."""
    rows: int
    """The rows that a step or kernel worked on."""
    start_ns: int
    """From the making of the trace."""
    duration_ns: int
    nbytes: int
    """Packed bytes read by a kernel; bytes made by an adapter, allocated or released."""
    live_bytes: int
    """All live bytes at the end of the event."""
    resident_bytes: int
    """The process's resident size at the end of a phase; 0 for other events."""


NO_STEP = -1
_FIGURES = ("step", "rows", "start_ns", "duration_ns", "nbytes", "live_bytes", "resident_bytes")
_RECORD = np.dtype([(name, np.int64) for name in ("label", *_FIGURES)])


class EventRing:
    """The latest `capacity` events. Its memory is resident from the start, and so stays flat."""

    def __init__(self, capacity: int) -> None:
        self._records = np.empty(capacity, _RECORD)
        self._records.view(np.uint8).fill(0)
        self._count = 0

    @property
    def dropped(self) -> int:
        return max(0, self._count - len(self._records))

    def extend(self, labels: Sequence[int] | NDArray[Any], **figures: ArrayLike) -> None:
        """Record an event for each label index. A figure is an array, one value for all, or 0."""
        first, self._count = self._count, self._count + len(labels)
        slots = np.arange(first, self._count) % len(self._records)
        self._records["label"][slots] = labels
        for name in _FIGURES:
            self._records[name][slots] = figures.get(name, 0)

    def events(self, labels: Sequence[Label]) -> Iterator[TraceEvent]:
        for label, step, *rest in self._records[: self._count].tolist():
            fields: tuple[Any, ...] = (*labels[label], None if step == NO_STEP else step, *rest)
            yield TraceEvent(*fields)
