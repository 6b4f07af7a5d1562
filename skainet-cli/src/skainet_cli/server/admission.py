"""The life of a request that brings work: its place in the queue, its body, its cancellation."""

import asyncio

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skainet_cli.server.errors import ApiError
from skainet_cli.server.metrics import Metrics

MAX_BODY_BYTES = 8 << 20
_UPLOAD_SECONDS = 60


class Admission:
    """ASGI middleware that bounds POST requests, and cancels one whose client has left."""

    def __init__(self, app: ASGIApp, max_requests: int, metrics: Metrics) -> None:
        self._app, self._max_requests = app, max_requests
        self._n_admitted = 0
        metrics.active.set_function(lambda: self._n_admitted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if scope["method"] != "POST":
            return await self._app(scope, receive, send)
        if self._n_admitted >= self._max_requests:
            message = f"The server is busy with {self._n_admitted} requests; try again shortly."
            busy = ApiError(429, message, code="queue_full")
            return await busy.response(path)(scope, receive, send)
        has_begun = False

        async def watched_send(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        self._n_admitted += 1
        try:
            if (body := await _read_body(scope, receive)) is not None:
                await self._run_while_connected(body, scope, receive, watched_send)
        except ApiError as error:
            await error.response(path)(scope, receive, send)
        except asyncio.CancelledError:  # by uvicorn, when the time for draining is up
            if not has_begun:
                closing = ApiError(503, "The server is shutting down.")
                await closing.response(path)(scope, receive, send)
        finally:
            self._n_admitted -= 1

    async def _run_while_connected(
        self, body: bytes, scope: Scope, receive: Receive, send: Send
    ) -> None:
        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        work = asyncio.ensure_future(self._app(scope, replay, send))
        departure = asyncio.ensure_future(receive())  # after the body, only a disconnect can come
        try:
            await asyncio.wait([work, departure], return_when=asyncio.FIRST_COMPLETED)
        finally:
            departure.cancel()
            work.cancel()
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()


async def _read_body(scope: Scope, receive: Receive) -> bytes | None:
    """None if the client leaves first."""
    _check_size(int(Headers(scope=scope).get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                _check_size(len(body))
                if not message.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        raise ApiError(408, f"The body did not arrive within {_UPLOAD_SECONDS} seconds.") from None
    return None


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BODY_BYTES:
        message = f"The body is larger than {MAX_BODY_BYTES >> 20} MiB; send less at a time."
        raise ApiError(413, message, code="request_too_large")
