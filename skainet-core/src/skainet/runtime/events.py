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


_NO_STEP = -1
_RECORD = np.dtype(
    [(name, np.int32) for name in ("label", "rows")]
    + [(name, np.int64) for name in ("step", "start", "duration", "nbytes")]
    + [(name, np.int64) for name in ("live_bytes", "resident_bytes")]
)


class EventRing:
    """The latest `capacity` events. Its memory is resident from the start, and so stays flat."""

    def __init__(self, capacity: int) -> None:
        self._records = np.empty(capacity, _RECORD)
        self._records.view(np.uint8).fill(0)
        self._count = 0

    @property
    def dropped(self) -> int:
        return max(0, self._count - len(self._records))

    def append(self, label: int, step: int | None, rows: int, *rest: int) -> None:
        """`rest` is the columns from start on."""
        slot, self._count = self._count % len(self._records), self._count + 1
        self._records[slot] = (label, rows, _NO_STEP if step is None else step, *rest)

    def extend(self, labels: NDArray[Any], **columns: ArrayLike) -> None:
        """One event for each label. A column is an array or one value for all."""
        first, self._count = self._count, self._count + len(labels)
        slots = np.arange(first, self._count) % len(self._records)
        for name, column in {"label": labels, **columns}.items():
            self._records[name][slots] = column

    def events(self, labels: Sequence[Label]) -> Iterator[TraceEvent]:
        for label, rows, step, *rest in self._records[: self._count].tolist():
            yield TraceEvent(*labels[label], None if step == _NO_STEP else step, rows, *rest)
