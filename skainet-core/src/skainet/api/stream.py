"""A generation that is read while it runs."""

import weakref
from collections.abc import Sequence
from typing import Self

from skainet.api.reading import Reader
from skainet.api.results import Chunk, Completion
from skainet.engine.generation import MOST_UNREAD, Generation
from skainet.engine.stepper import Stepper
from skainet.errors import ClosedError


class Stream:
    """An iterator of chunks, also asynchronous. Dropping it, or leaving its `with`, cancels it."""

    def __init__(self, job: Generation, stepper: Stepper, model: object) -> None:
        self._job, self._stepper = job, stepper
        self._model = model  # keeps it open: a model closes once nothing refers to it
        self._reader = Reader(job)
        job.is_watched = True
        self._end_job = weakref.finalize(self, stepper.cancel, [job])

    @property
    def completion(self) -> Completion:
        """The chunks that have been read, as one result."""
        return self._reader.completion()

    async def result(self) -> Completion:
        """Wait for the end and return the whole completion, without waking for each token."""
        job = self._job
        job.is_watched = False
        self._stepper.resume(job)
        try:
            await job.changed.wait_async(lambda: job.is_done)
            while self._take(len(job.output)):
                pass
        finally:
            self.cancel()
        return self.completion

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

    def _is_ready(self) -> bool:
        return self._job.is_done or self._job.n_read < len(self._job.output)

    def _take(self, most: int = 1) -> Chunk | None:
        job = self._job
        if self._reader.finish_reason:
            return None
        n_unread = len(job.output) - job.n_read
        if not n_unread or isinstance(job.error, ClosedError):
            if job.error and not isinstance(job.error, ClosedError):
                raise job.error
            self.cancel()
            return None
        chunk = self._reader.read(min(most, n_unread))
        if n_unread == MOST_UNREAD // 2:
            self._stepper.resume(job)
        return chunk


def start_streams(jobs: Sequence[Generation], stepper: Stepper, model: object) -> list[Stream]:
    """Submit jobs as one call, and return a stream for each."""
    streams = [Stream(job, stepper, model) for job in jobs]
    stepper.submit(jobs)
    return streams
