"""Packs whole texts side by side into an encoder's steps, with no padding."""

from collections import deque
from collections.abc import Collection, Sequence

from skainet.engine.embedding import Embedding
from skainet.engine.job import Job, Work
from skainet.graph import Limits
from skainet.runtime.caches.layout import pages_for

_LOOKAHEAD = 32
"""How many texts that do not fit are passed over, in search of shorter ones to fill a step."""


class EncoderScheduler:
    """The `Scheduler` of an encoder. Calls take turns at going first in a step.

    Nothing outlives a step, so each step lays out its pages afresh.
    """

    def __init__(self, limits: Limits, windows: Collection[int | None]) -> None:
        """`windows` names the pools of the graph's KV caches."""
        self._limits, self._windows = limits, windows
        self._calls: dict[int, deque[Job]] = {}
        """The waiting jobs of each call, in the order of the calls' turns."""

    @property
    def is_idle(self) -> bool:
        return not self._calls

    def add(self, jobs: Sequence[Job]) -> None:
        self._calls.setdefault(jobs[0].call, deque()).extend(jobs)

    def schedule(self) -> list[Work]:
        taken: list[Job] = []
        for waiting in self._calls.values():
            self._take_what_fits(waiting, taken)
        calls = list(self._calls.items())
        self._calls = {call: waiting for call, waiting in calls[1:] + calls[:1] if waiting}
        step, n_pages = [], 0
        for job in taken:
            pages = list(range(n_pages, n_pages := n_pages + pages_for(len(job.tokens))))
            assert isinstance(job, Embedding)
            step.append(Work(job, job.segment(dict.fromkeys(self._windows, pages)), 1))
        return step

    def _take_what_fits(self, waiting: deque[Job], taken: list[Job]) -> None:
        passed: list[Job] = []
        room = self._limits.rows - sum(len(job.tokens) for job in taken)
        while waiting and len(taken) < self._limits.sequences and len(passed) < _LOOKAHEAD:
            job = waiting.popleft()
            if job.is_done:
                continue
            if len(job.tokens) > room:
                passed.append(job)
            else:
                taken.append(job)
                room -= len(job.tokens)
        waiting.extendleft(reversed(passed))

    def sweep(self) -> list[Job]:
        return []

    def complete(self, step: Sequence[Work], seconds: float) -> None:
        pass

    def abandon(self, step: Sequence[Work]) -> None:
        pass

    def clear_cache(self) -> None:
        pass
