"""Encodes the pictures that jobs wait for, in pieces between the decoder's steps.

While both have work, the tower and the decoder get equal time. Tiles go in turn to the call that
has waited longest, so that it finishes, and to the smallest picture, so that it does not wait.
"""

import time
import weakref
from collections.abc import Generator, Iterable

from skainet.engine.job import Job
from skainet.engine.prompt import Embeddings, RowSource

RECENT_BYTES = 32_000_000
"""For the rows of recent pictures, which serve where the text before a picture has changed."""

_Key = tuple[str, bytes]
"""A salt and a digest."""


def _key(job: Job) -> _Key | None:
    source = job.awaited_picture
    return (job.key.salt, source.digest) if source and not job.is_done else None


class PictureQueue:
    """The jobs that wait for pictures. Only `cancel_if_unwanted` is for other threads."""

    def __init__(self) -> None:
        self._jobs: weakref.WeakKeyDictionary[Job, None] = weakref.WeakKeyDictionary()
        """Those with pictures, in the order of their turns."""
        self._started: dict[_Key, Generator[bool, None, Embeddings]] = {}
        self._in_tower: tuple[_Key, RowSource, list[Job]] | None = None
        """The picture that has a tile half done, and who waited for it at the latest piece."""
        self._recent: dict[_Key, Embeddings] = {}
        self._is_oldests_turn = False
        self._credit = 0.0

    def add(self, jobs: Iterable[Job]) -> None:
        self._jobs.update((job, None) for job in jobs if job.prompt.spans)

    def sweep(self) -> None:
        """Let go of the jobs that are done, of their rows, and of pictures that nobody wants."""
        if not (self._jobs or self._started):
            return
        for job in [job for job in self._jobs if job.is_done]:
            job.embeddings.clear()
            del self._jobs[job]
        wanted = set(map(_key, self._jobs))
        self._started = {key: pieces for key, pieces in self._started.items() if key in wanted}
        if self._in_tower and self._in_tower[0] not in wanted:
            self._in_tower = None

    def clear_cache(self) -> None:
        self._recent.clear()

    def cancel_if_unwanted(self) -> None:
        """Break off the piece that is running, if every job that waits for it has ended."""
        if (running := self._in_tower) and all(job.is_done for job in running[2]):
            running[1].cancel()

    def work(self, decoder_seconds: float | None) -> None:
        """Run pieces for as long as the decoder's step took, or one if it had nothing to do."""
        if not self._jobs:
            return
        self._credit = 0.0 if decoder_seconds is None else self._credit + decoder_seconds
        while self._credit >= 0:
            started = time.perf_counter()
            if not self._run_piece():
                self._credit = 0.0
                return
            self._credit -= max(time.perf_counter() - started, 1e-6)

    def _run_piece(self) -> bool:
        """Run one piece of a picture. Return False if there is none."""
        waiting: dict[_Key, list[Job]] = {}
        for job in self._jobs:
            if (key := _key(job)) in self._recent:
                self._deliver(key, self._recent[key], [job])
            elif key:
                waiting.setdefault(key, []).append(job)
        if not waiting:
            return False
        held = self._in_tower and self._in_tower[0]
        key = held if held in waiting else self._next_picture(waiting)
        jobs, source = waiting[key], waiting[key][0].awaited_picture
        assert source
        self._in_tower = key, source, jobs
        try:
            if key not in self._started:
                self._started[key] = source.encode()
            if not next(self._started[key]):
                return True
        except StopIteration as finished:
            del self._started[key]
            self._deliver(key, finished.value, jobs)
            self._to_the_back(jobs[0].call)
        except Exception as error:
            self._started.pop(key, None)
            for job in jobs:
                job.end(error.with_traceback(None))
        self._in_tower = None
        return True

    def _next_picture(self, waiting: dict[_Key, list[Job]]) -> _Key:
        first_of_call: dict[int, Job] = {}
        for job, *_ in waiting.values():
            first_of_call.setdefault(job.call, job)
        sizes = {
            (job.key.salt, source.digest): source.n_rows
            for job in first_of_call.values()
            if (source := job.awaited_picture)
        }
        self._is_oldests_turn = not self._is_oldests_turn
        return next(iter(sizes)) if self._is_oldests_turn else min(sizes, key=sizes.__getitem__)

    def _to_the_back(self, call: int) -> None:
        for job in [job for job in self._jobs if job.call == call]:
            self._jobs[job] = self._jobs.pop(job)

    def _deliver(self, key: _Key, rows: Embeddings, jobs: Iterable[Job]) -> None:
        for job in jobs:
            job.embeddings[key[1]], job.awaited_picture = rows, None
        self._recent.pop(key, None)
        self._recent[key] = rows
        while len(self._recent) > 1 and self._recent_bytes() > RECENT_BYTES:
            del self._recent[next(iter(self._recent))]

    def _recent_bytes(self) -> int:
        return sum(array.nbytes for rows in self._recent.values() for array in rows.values())
