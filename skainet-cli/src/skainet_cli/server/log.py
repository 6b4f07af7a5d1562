"""The server's log on stderr: a line for each request, which never holds a prompt."""

import functools
import time
from contextvars import ContextVar
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skainet_cli.server.metrics import Metrics
from skainet_cli.terminal import note, one_line

_CLIENT_LEFT = 499  # as nginx logs it
_POLLED = ("/health", "/metrics", "/status", "/static/", "/markdown")
"""These are logged only when they are refused."""


@dataclass
class Record:
    """What the log will say of a request."""

    status: int = _CLIENT_LEFT
    model: str = ""
    work: str = ""
    """Its tokens and their times."""
    reason: str = ""
    """Why it was refused, or broke off."""
    started: float = field(default_factory=time.perf_counter)

    def line(self, method: str, path: str) -> str:
        seconds = f"{time.perf_counter() - self.started:.2f} s"
        details = filter(None, (self.model, self.work, seconds, self.reason[:400]))
        return f"{method[:10]} {path[:100]} {self.status} " + " | ".join(details)


current: ContextVar[Record] = ContextVar("record")
"""The record of the request that this task or thread works for."""


def log(text: str) -> None:
    note(f"{time.strftime('%H:%M:%S')} {one_line(text)}")


@functools.lru_cache(maxsize=1024)
def log_once(text: str) -> None:
    log(text)


@dataclass(frozen=True)
class RequestLogger:
    """ASGI middleware that logs each request, and counts each response by its route."""

    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        record, path, has_ended = Record(), scope["path"], False
        current.set(record)

        async def recording_send(message: Message) -> None:
            nonlocal has_ended
            if message["type"] == "http.response.start":
                record.status = message["status"]
                route = getattr(scope.get("route"), "path", "none")  # paths would be without end
                self.metrics.responses.labels(route, record.status).inc()
            elif not message.get("more_body"):
                has_ended = True
            await send(message)

        try:
            await self.app(scope, receive, recording_send)
        finally:
            if not has_ended:
                record.reason = record.reason or "The client left."
            if record.status >= 400 or not path.startswith(_POLLED):
                log(record.line(scope["method"], path))
