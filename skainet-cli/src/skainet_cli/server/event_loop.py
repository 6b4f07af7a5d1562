"""The server's event loop, which is the one with a selector on every system.

Windows's default loop stops accepting for good when one client gives up before it is accepted.
"""

import asyncio
import selectors
import sys
import time

_MOST_SOCKETS = 500  # Python's select takes 512 on Windows
_POLL_SECONDS = 0.002


class UnlimitedSelector(selectors.SelectSelector):
    """Polls its sockets in groups when they are more than one call of select takes."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        keys = list(self.get_map().values())
        if len(keys) <= _MOST_SOCKETS:
            return super().select(timeout)
        ready = []
        for start in range(0, len(keys), _MOST_SOCKETS):
            with selectors.SelectSelector() as group:
                for key in keys[start : start + _MOST_SOCKETS]:
                    group.register(key.fileobj, key.events, key.data)
                ready += group.select(0)
        if not ready and timeout != 0:
            time.sleep(_POLL_SECONDS)
        return ready


def new_event_loop() -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(UnlimitedSelector() if sys.platform == "win32" else None)
