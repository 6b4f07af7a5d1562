"""A generation that is read while it runs."""

import weakref
from typing import Self

from skainet.api.reading import Reader
from skainet.api.results import Chunk, Completion
from skainet.engine.generation import MOST_UNREAD, Generation
from skainet.engine.stepper import Stepper
from skainet.errors import ClosedError


class Stream:
    """Chunks, for `for` and `async for` alike. Dropping it, or leaving its `with`, cancels it."""

    def __init__(self, job: Generation, stepper: Stepper, model: object) -> None:
        self._job, self._stepper = job, stepper
        self._model = model  # which would be closed if it were dropped
        self._reader = Reader(job)
        job.is_watched = True
        self._end_job = weakref.finalize(self, stepper.cancel, [job])
        stepper.submit([job])

    @property
    def completion(self) -> Completion:
        """The chunks that have been read, as one result."""
        return self._reader.completion()

    def cancel(self) -> None:
        """From any thread: stop the work and end the iteration. Unread chunks are dropped."""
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
        return self._job.is_done or self._job.n_read < len(self._job.pieces)

    def _take(self) -> Chunk | None:
        job = self._job
        if self._reader.finish_reason:
            return None
        n_unread = len(job.pieces) - job.n_read
        if not n_unread or isinstance(job.error, ClosedError):
            if job.error and not isinstance(job.error, ClosedError):
                raise job.error
            self.cancel()
            return None
        chunk = self._reader.read(1)
        if n_unread == MOST_UNREAD // 2:
            self._stepper.resume(job)
        return chunk
