"""Embeddings: whole texts, packed side by side into steps with no padding."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skainet.engine.job import Job, Results, Work
from skainet.engine.logprobs import not_finite
from skainet.engine.prompt import Prompt
from skainet.graph import Limits
from skainet.graph.inputs import POOLED_FROM, TOKEN_TYPES, IndexInput
from skainet.runtime.caches.layout import pages_for
from skainet.runtime.program import InputRows, Segment

_LOOKAHEAD = 32
"""How many texts that do not fit are passed over, in search of shorter ones to fill a step."""


@dataclass(frozen=True)
class Readout:
    """Where a graph leaves a text's vector, and what it needs to know of the text."""

    result: str
    columns: NDArray[np.intp]
    is_first_row: bool = False
    """Whether the wanted row is the first one that is pooled, rather than the last."""
    inputs: Collection[IndexInput] = ()
    """The graph's integer inputs."""


class Embedding(Job):
    """Writes one text's vector, or one pair's logits, to `out`: as many columns as that has."""

    def __init__(
        self,
        tokens: Iterable[int],
        readout: Readout,
        out: NDArray[np.float32],
        pooled_from: int = 0,
        n_second_type: int = 0,
    ) -> None:
        """Pooling starts at `pooled_from`. The last `n_second_type` tokens have the type 1."""
        prompt = Prompt(tokens)
        super().__init__(prompt, len(prompt) - 1)
        self._readout, self._out = readout, out
        self._pooled_from, self._n_second_type = min(pooled_from, len(prompt) - 1), n_second_type

    def segment(self, page_tables: Mapping[int | None, Sequence[int]]) -> Segment:
        """The whole text as an encoder's segment."""
        readout, last, inputs = self._readout, len(self.tokens) - 1, []
        if self._n_second_type and TOKEN_TYPES in readout.inputs:
            types = np.ones(self._n_second_type, np.int32)
            inputs.append(InputRows(TOKEN_TYPES.name, types, len(self.tokens) - len(types)))
        if self._pooled_from and POOLED_FROM in readout.inputs:
            inputs.append(InputRows(POOLED_FROM.name, [self._pooled_from], last))
        n_after = last - self._pooled_from if readout.is_first_row else 0
        return Segment(self.tokens, 0, 1, page_tables, inputs=inputs, n_after_outputs=n_after)

    def receive(self, results: Results, rows: range, draft: Sequence[int]) -> None:
        row = results[self._readout.result][rows.start]
        self._out[:] = row[self._readout.columns[: len(self._out)]]
        if not np.isfinite(self._out).all():
            raise not_finite("embeddings")
        self.end()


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
