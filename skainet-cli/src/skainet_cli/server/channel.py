"""The body of a streamed response, and the keep-alives that fill its silences."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from starlette.types import Send

KEEP_ALIVE_SECONDS = 2


class Channel:
    """Writes a streamed body. Until its first write, an error can still have its own status."""

    def __init__(self, send: Send, media_type: str) -> None:
        self._send = send
        self._headers = [
            (b"content-type", media_type.encode()),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),  # for nginx
        ]
        self._last_write = time.monotonic()
        self.is_open = False

    async def write(self, text: str, *, is_last: bool = False) -> None:
        self._last_write = time.monotonic()
        if not self.is_open:
            self.is_open = True
            start = {"type": "http.response.start", "status": 200, "headers": self._headers}
            await self._send(start)
        body = {"type": "http.response.body", "body": text.encode(), "more_body": not is_last}
        await self._send(body)

    @contextlib.contextmanager
    def kept_alive(self, filler: Callable[[], str]) -> Iterator[None]:
        """During the block, write the filler after each silence, so that no client times out."""

        async def fill() -> None:
            while True:
                due = self._last_write + KEEP_ALIVE_SECONDS - time.monotonic()
                await (asyncio.sleep(due) if due > 0 else self.write(filler()))

        task = asyncio.ensure_future(fill())
        try:
            yield
        finally:
            task.cancel()
