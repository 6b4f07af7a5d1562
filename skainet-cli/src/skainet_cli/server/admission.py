"""The life of a request that brings work: its place in the queue, its body, its cancellation."""

import asyncio

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skainet_cli.server.errors import ApiError
from skainet_cli.server.metrics import Metrics
from skainet_cli.server.sizes import MAX_BODY_BYTES, MAX_TEXT_BYTES, check_body_size

_UPLOAD_SECONDS = 60


class Admission:
    """ASGI middleware that bounds POST requests, and cancels one whose client has left."""

    def __init__(self, app: ASGIApp, max_requests: int, metrics: Metrics) -> None:
        self._app, self._max_requests = app, max_requests
        self._n_admitted = self._n_bytes = 0
        self._max_bytes = MAX_BODY_BYTES + max_requests * MAX_TEXT_BYTES
        """For all bodies together, since few have pictures."""
        metrics.active.set_function(lambda: self._n_admitted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if scope["method"] != "POST":
            return await self._app(scope, receive, send)
        if self._n_admitted >= self._max_requests:
            return await self._busy().response(path)(scope, receive, send)
        has_begun, body = False, bytearray()

        async def watched_send(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        self._n_admitted += 1
        try:
            if await self._read_body(body, scope, receive):
                await self._run_while_connected(body, scope, receive, watched_send)
        except ApiError as error:
            await error.response(path)(scope, receive, send)
        except asyncio.CancelledError:  # by uvicorn, when the time for draining is up
            if not has_begun:
                closing = ApiError(503, "The server is shutting down.")
                await closing.response(path)(scope, receive, send)
        finally:
            self._n_admitted -= 1
            self._n_bytes -= len(body)

    def _busy(self) -> ApiError:
        message = f"The server is busy with {self._n_admitted} requests; try again shortly."
        return ApiError(429, message, code="queue_full")

    async def _read_body(self, body: bytearray, scope: Scope, receive: Receive) -> bool:
        """Fill `body`, and tell whether it is whole. It is not if the client leaves first."""
        check_body_size(int(Headers(scope=scope).get("content-length", 0)))
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    body += (piece := message.get("body", b""))
                    self._n_bytes += len(piece)
                    check_body_size(len(body))
                    if self._n_bytes > self._max_bytes:
                        raise self._busy()
                    if not message.get("more_body"):
                        return True
        except TimeoutError:
            late = f"The body did not arrive within {_UPLOAD_SECONDS} seconds."
            raise ApiError(408, late) from None
        return False

    async def _run_while_connected(
        self, body: bytearray, scope: Scope, receive: Receive, send: Send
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
