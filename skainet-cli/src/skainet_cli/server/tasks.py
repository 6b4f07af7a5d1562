"""How a request's tasks fail and are cancelled together."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import CancelledError
from typing import TypeVar

Result = TypeVar("Result")
Check = Callable[..., None]
"""Raises if the request has been cancelled. It takes any arguments, so it can be a `progress`."""


async def all_of(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """Await all of the work. The first failure cancels the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def in_cancellable_thread(work: Callable[[Check], Result]) -> Result:
    """Run work on a thread. After a cancellation it ends at its next check."""
    is_over = threading.Event()

    def check(*_: object) -> None:
        if is_over.is_set():
            raise CancelledError

    try:
        return await asyncio.to_thread(work, check)
    finally:
        is_over.set()


async def uninterrupted(work: Awaitable[Result]) -> Result:
    """Await work that cannot be stopped, such as a thread's. A cancellation waits for its end."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
