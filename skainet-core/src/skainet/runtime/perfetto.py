"""Trace events in the Chrome JSON format, which Perfetto opens."""

from collections.abc import Iterable, Iterator
from typing import Any

from skainet.runtime.events import TraceEvent

_PROCESS = 1
_TRACKS = {"model": 1, "forward": 2}


def _slice(event: TraceEvent) -> dict[str, Any]:
    details = {
        "tensor": event.tensor,
        "encoding": event.encoding,
        "provider": event.provider,
        "step": event.step,
        "rows": event.rows or None,
        "bytes": event.nbytes or None,
    }
    extent = {"ph": "X", "dur": event.duration_ns / 1e3} if event.duration_ns else {"ph": "i"}
    return extent | {
        "name": event.name,
        "cat": event.kind,
        "pid": _PROCESS,
        "tid": _TRACKS[event.scope],
        "ts": event.start_ns / 1e3,
        "args": {key: value for key, value in details.items() if value is not None},
    }


def _counter(name: str, event: TraceEvent, nbytes: int) -> dict[str, Any]:
    end = (event.start_ns + event.duration_ns) / 1e3
    return {"ph": "C", "name": name, "pid": _PROCESS, "ts": end, "args": {"bytes": nbytes}}


def perfetto_events(events: Iterable[TraceEvent]) -> Iterator[dict[str, Any]]:
    """A track for each scope, and counters of live and resident bytes."""
    header = {"ph": "M", "pid": _PROCESS}
    yield header | {"name": "process_name", "args": {"name": "SKaiNET"}}
    for scope, track in _TRACKS.items():
        yield header | {"name": "thread_name", "tid": track, "args": {"name": f"{scope} scope"}}
    for event in events:
        yield _slice(event)
        if event.kind not in ("kernel", "adapter"):
            yield _counter("live bytes", event, event.live_bytes)
        if event.resident_bytes:
            yield _counter("resident bytes", event, event.resident_bytes)
