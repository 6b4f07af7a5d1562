"""Embeddings: whole texts, packed side by side into steps with no padding."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from skainet.architectures.description import Pooling
from skainet.engine.job import Job, Results, Work
from skainet.engine.logprobs import not_finite
from skainet.graph import Limits
from skainet.runtime.caches.layout import pages_for
from skainet.runtime.program import Segment

_LOOKAHEAD = 32
"""How many texts that do not fit are passed over, in search of shorter ones to fill a step."""


class Embedding(Job):
    """Writes one text's pooled vector to `out`."""

    def __init__(self, tokens: Iterable[int], pooling: Pooling, out: NDArray[np.float32]) -> None:
        super().__init__(tokens, 0)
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
    """Nothing outlives a step, so each step lays out its pages afresh."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._waiting: deque[Job] = deque()

    def add(self, jobs: Sequence[Job]) -> None:
        self._waiting.extend(jobs)

    def schedule(self) -> list[Work]:
        step, n_pages = [], 0
        for job in self._take_what_fits():
            pages = np.arange(n_pages, n_pages := n_pages + pages_for(len(job.tokens)))
            segment = Segment(job.tokens, page_tables={None: pages.tolist()})
            step.append(Work(job, segment, len(job.tokens)))
        return step

    def _take_what_fits(self) -> list[Job]:
        taken: list[Job] = []
        passed: list[Job] = []
        room = self._limits.rows
        while self._waiting and len(taken) < self._limits.sequences and len(passed) < _LOOKAHEAD:
            job = self._waiting.popleft()
            if len(job.tokens) > room:
                passed.append(job)
            elif not job.is_done:
                taken.append(job)
                room -= len(job.tokens)
        self._waiting.extendleft(reversed(passed))
        return taken

    def sweep(self) -> list[Job]:
        return []

    def complete(self, step: Sequence[Work], seconds: float) -> None:
        pass

    def abandon(self, step: Sequence[Work]) -> None:
        pass

    def forget(self) -> None:
        pass
