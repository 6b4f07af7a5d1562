"""Trace events in the Chrome JSON format, which Perfetto opens."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from skainet.runtime.tracing.events import TraceEvent

_PROCESS = 1
_TRACKS = {"model": 1, "forward": 2}


def _microseconds(ns: int) -> float:
    """Convert to microseconds, in eighths, so that no rounding makes adjacent slices overlap."""
    return ns // 125 / 8


def _slice(event: TraceEvent) -> dict[str, Any]:
    details = {
        "tensor": event.tensor,
        "encoding": event.encoding,
        "provider": event.provider,
        "step": event.step,
        "rows": event.rows or None,
        "bytes": event.nbytes or None,
    }
    start, end = map(_microseconds, (event.start_ns, event.start_ns + event.duration_ns))
    extent = {"ph": "X", "dur": end - start} if event.duration_ns else {"ph": "i"}
    return extent | {
        "name": event.name,
        "cat": event.kind,
        "pid": _PROCESS,
        "tid": _TRACKS[event.scope],
        "ts": start,
        "args": {key: value for key, value in details.items() if value is not None},
    }


def _counter(name: str, event: TraceEvent, nbytes: int) -> dict[str, Any]:
    end = _microseconds(event.start_ns + event.duration_ns)
    return {"ph": "C", "name": name, "pid": _PROCESS, "ts": end, "args": {"bytes": nbytes}}


def _nested(events: Sequence[TraceEvent]) -> Iterator[TraceEvent]:
    """Make the slices of each track nest. Where two threads' phases cross, the later is cut."""
    tie_breaks = count()
    waiting = [(e.start_ns, -e.duration_ns, next(tie_breaks), e) for e in events]
    heapq.heapify(waiting)
    open_ends: dict[str, list[int]] = {scope: [] for scope in _TRACKS}
    while waiting:
        start, _, _, event = heapq.heappop(waiting)
        ends = open_ends[event.scope]
        while ends and ends[-1] <= start:
            ends.pop()
        if ends and (excess := start + event.duration_ns - ends[-1]) > 0:
            rest = replace(event, start_ns=ends[-1], duration_ns=excess)
            heapq.heappush(waiting, (rest.start_ns, -excess, next(tie_breaks), rest))
            event = replace(event, duration_ns=ends[-1] - start)
        ends.append(start + event.duration_ns)
        yield event


def perfetto_events(events: Sequence[TraceEvent]) -> Iterator[dict[str, Any]]:
    """Export events: a track for each scope, and counters of live and resident bytes."""
    header = {"ph": "M", "pid": _PROCESS}
    yield header | {"name": "process_name", "args": {"name": "SKaiNET"}}
    for scope, track in _TRACKS.items():
        yield header | {"name": "thread_name", "tid": track, "args": {"name": f"{scope} scope"}}
    yield from map(_slice, _nested(events))
    for event in events:
        if event.kind not in ("kernel", "adapter"):
            yield _counter("live bytes", event, event.live_bytes)
        if event.resident_bytes:
            yield _counter("resident bytes", event, event.resident_bytes)
