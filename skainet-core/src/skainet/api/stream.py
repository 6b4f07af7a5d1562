"""A generation that is read while it runs."""

import weakref
from collections.abc import AsyncIterator, Sequence
from typing import Self

from skainet.api.reading import Reader
from skainet.api.results import Chunk, Completion
from skainet.engine.generation import MAX_UNREAD, Generation
from skainet.engine.stepper import Stepper
from skainet.errors import ClosedError, SkainetError


class Stream:
    """An iterator of chunks, also asynchronous. Dropping it, or leaving its `with`, cancels it."""

    def __init__(self, job: Generation, stepper: Stepper, model: object) -> None:
        self._job, self._stepper = job, stepper
        self._model = model  # keeps it open: a model closes once nothing refers to it
        self._reader = Reader(job)
        job.is_streamed = True
        self._end_job = weakref.finalize(self, stepper.cancel, [job])

    @property
    def completion(self) -> Completion:
        """The chunks that have been read, as one result."""
        return self._reader.completion()

    async def result(self) -> Completion:
        """Wait for the end and return the whole completion, without waking for each token."""
        job = self._job
        job.is_streamed = False
        self._stepper.resume(job)
        try:
            await job.changed.wait_async(lambda: job.is_done)
            while self._take(len(job.output)):
                pass
        finally:
            self.cancel()
        return self.completion

    async def bursts(self, seconds: float) -> AsyncIterator[list[Chunk]]:
        """The chunks in lists, about `seconds` apart, which costs less than waking for each.

        Neither the first text nor the end is held back.
        """
        changed, has_shown = self._job.changed, False
        with self:
            while not self._reader.finish_reason:
                if has_shown:
                    await changed.wait_async(self._is_urgent, seconds)
                if not (has_shown and self._is_ready()):
                    await changed.wait_async(self._is_ready)
                burst = []
                try:
                    while self._is_ready() and (chunk := self._take()):
                        burst.append(chunk)
                except SkainetError:
                    if burst:
                        yield burst  # what came before the failure
                    raise
                if burst:
                    yield burst
                has_shown = has_shown or any(c.text or c.reasoning or c.call_pieces for c in burst)

    def cancel(self) -> None:
        """Stop the work and end the iteration, from any thread. Unread chunks are dropped."""
        self._reader.finish_reason = self._reader.finish_reason or "cancelled"
        self._end_job()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        try:
            self._job.changed.wait(self._is_ready)
            chunk = self._take()
        except BaseException:
            self.cancel()
            raise
        if chunk is None:
            raise StopIteration
        return chunk

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        try:
            await self._job.changed.wait_async(self._is_ready)
            chunk = self._take()
        except BaseException:
            self.cancel()
            raise
        if chunk is None:
            raise StopAsyncIteration
        return chunk

    @property
    def _n_unread(self) -> int:
        return len(self._job.output) - self._job.n_read

    def _is_ready(self) -> bool:
        return self._job.is_done or self._n_unread > 0

    def _is_urgent(self) -> bool:
        return self._job.is_done or self._n_unread >= MAX_UNREAD // 2

    def _take(self, most: int = 1) -> Chunk | None:
        job = self._job
        if self._reader.finish_reason:
            return None
        n_unread = self._n_unread
        if not n_unread or isinstance(job.error, ClosedError):
            if job.error and not isinstance(job.error, ClosedError):
                raise job.error
            self.cancel()
            return None
        chunk = self._reader.read(min(most, n_unread))
        if n_unread == MAX_UNREAD // 2:
            self._stepper.resume(job)
        return chunk


def start_streams(jobs: Sequence[Generation], stepper: Stepper, model: object) -> list[Stream]:
    """Submit jobs as one call, and return a stream for each."""
    streams = [Stream(job, stepper, model) for job in jobs]
    stepper.submit(jobs)
    return streams
