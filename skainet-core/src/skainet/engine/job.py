"""The interfaces that the stepper drives: a job, its work in one step, and a scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from skainet.engine.prompt import Embeddings, Prompt, RowSource
from skainet.engine.waiting import Signal
from skainet.runtime.caches.prefixes import SpanKey
from skainet.runtime.caches.sequences import CachedSequence
from skainet.runtime.program import Segment

Results = Mapping[str, NDArray[Any]]
"""A step's results by name. The next step overwrites them."""


class Job(ABC):
    """A sequence of tokens to evaluate, and what becomes of its results.

    The stepper alone changes a job, except that any thread may `end` it.
    """

    temperature = 0.0
    call = 0
    """The number of the call that submitted it. Calls, not jobs, get fair shares."""
    history_length = 0
    """How many of the tokens a later prompt is likely to begin with."""
    starts_turn = False
    """Whether those tokens end with the user's message, not with a tool's result."""
    cached_tokens: int | None = None
    """How many tokens the caches already had when the job first ran."""
    is_streamed = False
    """Whether its reader takes each token as it comes."""
    is_seeded = False
    """Whether its caller expects the same tokens every time."""
    is_isolated = False
    """Whether it runs in steps of its own, whose sizes depend on nothing but its prompt."""
    n_drafted = 0
    """How many guessed tokens steps have checked for it. A grammar's forced ones are no guesses."""
    n_accepted = 0
    """How many of those were right, and so saved a step."""
    awaited_picture: RowSource | None = None
    """The picture without whose rows it cannot go on."""

    def __init__(self, prompt: Prompt, wanted_from: int) -> None:
        self.prompt, self.key = prompt, prompt.key
        self.tokens = prompt.ids[:]
        """The prompt's ids, and then those that have been generated."""
        self.wanted_from = wanted_from
        """The first position whose results are still wanted; all later ones are too."""
        self.embeddings: dict[bytes, Embeddings] = {}
        """The rows of its pictures that have been encoded, by digest."""
        self.is_done = False
        self.error: BaseException | None = None
        self.changed = Signal()

    @property
    def is_backlogged(self) -> bool:
        """Whether the job should be set aside until its reader has caught up."""
        return False

    def try_start(self) -> bool:
        """Get ready to start, or return False if another job of the call must go further first."""
        return True

    def ready_until(self, start: int, end: int) -> int:
        """How far from `start` to `end` its pictures are encoded. It then awaits the next one."""
        for key, span in self.prompt.spans_within(start, end):
            if span.source.digest not in self.embeddings:
                self.awaited_picture = span.source
                return self.key.round_down(max(start, key.start))
        return end

    def next_segment(
        self, sequence: CachedSequence, tokens: Sequence[int], n_outputs: int, n_tentative: int = 0
    ) -> Segment:
        """The rows that append `tokens` to its sequence, with the inputs of any pictures there."""
        segment = sequence.segment(tokens, n_outputs, self.temperature, n_tentative)
        if self.prompt.spans:
            end = segment.start + len(tokens)
            segment.inputs = self.prompt.inputs(segment.start, end, self.embeddings)
        return segment

    def isolate(self, chunk: int) -> None:
        """Cut the prompt into atomic spans, so that neither load nor cache hits move the cuts."""
        end = len(self.prompt)
        chunks = [SpanKey(n, min(n + chunk, end), b"", True) for n in range(0, end, chunk)]
        self.key = self.key._replace(spans=tuple(sorted([*self.key.spans, *chunks])))
        self.is_isolated = True

    def forced_tokens(self) -> Sequence[int]:
        """The tokens that must come next whatever the logits, as under a grammar."""
        return ()

    @abstractmethod
    def receive(self, results: Results, rows: range, draft: Sequence[int]) -> None:
        """Take the rows from `wanted_from` on. Those after the first are of `draft`, if any."""

    def wait(self) -> None:
        """Return once the job is done, or raise what it failed with."""
        self.changed.wait(lambda: self.is_done)
        if self.error:
            raise self.error

    def end(self, error: BaseException | None = None) -> None:
        """Finish, fail or cancel the job. The first call counts."""
        if not self.is_done:
            self.error, self.is_done = error, True
            self.changed.notify()


@dataclass(slots=True)
class Work:
    """One job's part of a step."""

    job: Job
    segment: Segment
    n_results: int
    """How many rows of the results are the job's: the segment's outputs."""
    is_decode: bool = False
    is_alone: bool = False
    """Whether the program must run it apart from the rest of the step."""
    draft: Sequence[int] = ()
    """The tokens at the end of the segment that the job has not chosen yet."""
    sequence: CachedSequence | None = None
    """A decoder's sequence, which the segment continues."""
    is_fork: bool = False
    """Whether it is a job's second work, in a fork of its sequence, to try a draft's runner-up."""
    is_taken: bool = False
    """Whether the job has chosen that runner-up, and gone on from this work's last row."""

    def deliver(self, results: Results, rows: range) -> None:
        """Give the job its rows. A fork must come after the job's first."""
        job = self.job
        if not self.is_fork:
            job.receive(results, rows, self.draft)
        elif list(job.tokens[self.segment.start + 1 :]) == list(self.draft):
            self.is_taken = True
            job.n_accepted += 1
            job.receive(results, rows[-1:], ())


class Scheduler(Protocol):
    """The policy that the stepper follows. It is called from the stepper's thread alone."""

    @property
    def is_idle(self) -> bool:
        """Whether no job is left."""

    def add(self, jobs: Sequence[Job]) -> None:
        """Queue one or more jobs of the same call."""

    def sweep(self) -> list[Job]:
        """Let go of the jobs that are done, and of those that are backlogged. Return the latter."""

    def schedule(self) -> list[Work]:
        """Plan the next step, which may be empty."""

    def complete(self, step: Sequence[Work], seconds: float) -> None:
        """Note that this work has run, and that its jobs have received their results."""

    def abandon(self, step: Sequence[Work]) -> None:
        """Note that this work was broken off, as all its jobs are done."""

    def clear_cache(self) -> None:
        """Drop whatever was kept of finished jobs."""
