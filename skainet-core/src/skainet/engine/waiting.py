"""How threads and tasks wait for the stepper."""

import contextlib
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue

_INTERRUPT_SECONDS = 0.04
"""How often a wait polls for Ctrl-C, which ends no wait on Windows or in another thread."""


class Signal:
    """Wakes the threads and tasks that wait for a condition.

    It takes no lock, so `notify` is safe in a signal handler or a finalizer.
    """

    def __init__(self) -> None:
        self._waiters: list[Callable[[], object]] = []

    def notify(self) -> None:
        for wake in tuple(self._waiters):
            wake()

    def forget_waiters(self) -> None:
        self._waiters = []

    def wait(self, is_ready: Callable[[], bool]) -> None:
        if is_ready():
            return
        wakeups: SimpleQueue[None] = SimpleQueue()
        with self._listening(lambda: wakeups.put(None)):
            while not is_ready():
                with contextlib.suppress(Empty):
                    wakeups.get(timeout=_INTERRUPT_SECONDS)

    async def wait_async(self, is_ready: Callable[[], bool], seconds: float | None = None) -> None:
        """Wait for at most `seconds`. Whoever notifies calls `is_ready`, to spare the loop."""
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            if is_ready():
                with contextlib.suppress(RuntimeError):  # the loop has been closed
                    loop.call_soon_threadsafe(woken.set)

        if is_ready():
            await asyncio.sleep(0)  # a reader with a backlog must not starve other tasks
        with self._listening(wake), contextlib.ExitStack() as stack:
            if seconds is not None:
                stack.callback(loop.call_later(seconds, woken.set).cancel)
            while not is_ready():
                await woken.wait()
                if seconds is not None:
                    break
                woken.clear()

    @contextlib.contextmanager
    def _listening(self, wake: Callable[[], object]) -> Iterator[None]:
        waiters = self._waiters
        waiters.append(wake)
        try:
            yield
        finally:
            waiters.remove(wake)
