"""Embeddings: whole texts, packed side by side into steps with no padding."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from skainet.architectures.description import Pooling
from skainet.engine.job import Job, Results, Work
from skainet.engine.logprobs import not_finite
from skainet.engine.prompt import Prompt
from skainet.graph import Limits
from skainet.runtime.caches.layout import pages_for
from skainet.runtime.program import Segment

_LOOKAHEAD = 32
"""How many texts that do not fit are passed over, in search of shorter ones to fill a step."""


class Embedding(Job):
    """Writes one text's pooled vector to `out`."""

    def __init__(self, tokens: Iterable[int], pooling: Pooling, out: NDArray[np.float32]) -> None:
        super().__init__(Prompt(tokens), 0)
        self._pooling, self._out = pooling, out

    def receive(self, results: Results, rows: range, draft: Sequence[int]) -> None:
        hidden = results["hidden"][rows.start : rows.stop]
        if self._pooling.method == "mean":
            vector = hidden.sum(axis=0) / len(hidden)
        else:
            vector = hidden[0 if self._pooling.method == "cls" else -1]
        length = np.sqrt(np.square(vector).sum())
        if not np.isfinite(length):
            raise not_finite("embeddings")
        self._out[:] = vector / max(length, 1e-12) if self._pooling.normalize else vector
        self.end()


class EncoderScheduler:
    """The `Scheduler` of an encoder. Calls take turns at going first in a step.

    Nothing outlives a step, so each step lays out its pages afresh.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._calls: deque[deque[Job]] = deque()

    @property
    def is_idle(self) -> bool:
        return not self._calls

    def add(self, jobs: Sequence[Job]) -> None:
        self._calls.append(deque(jobs))

    def schedule(self) -> list[Work]:
        taken: list[Job] = []
        for waiting in self._calls:
            self._take_what_fits(waiting, taken)
        self._calls.rotate(-1)
        self._calls = deque(filter(None, self._calls))
        step, n_pages = [], 0
        for job in taken:
            pages = np.arange(n_pages, n_pages := n_pages + pages_for(len(job.tokens)))
            segment = Segment(job.tokens, page_tables={None: pages.tolist()})
            step.append(Work(job, segment, len(job.tokens)))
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
