"""What the stepper works on, and what it needs of a scheduler."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from skainet.engine.waiting import Signal
from skainet.runtime.program import Segment

Results = Mapping[str, NDArray[Any]]
"""A step's results by name. The next step overwrites them."""


class Job(ABC):
    """A sequence of tokens to evaluate, and what becomes of its results.

    The stepper alone changes a job, except that any thread may `end` it.
    """

    temperature = 0.0
    snapshot_at = 0
    """How many of the tokens a later prompt is likely to begin with."""
    cached_tokens: int | None = None
    """How many tokens the caches already had when the job first ran."""
    is_watched = False
    """Whether somebody reads each token as it comes."""

    def __init__(self, tokens: Iterable[int], wanted_from: int) -> None:
        self.tokens = array("i", tokens)
        self.wanted_from = wanted_from
        """The first position whose results are still wanted; all later ones are too."""
        self.is_done = False
        self.error: BaseException | None = None
        self.changed = Signal()

    @property
    def is_backlogged(self) -> bool:
        """Whether the job should be set aside until its reader has caught up."""
        return False

    def certain_tokens(self) -> Sequence[int]:
        """Tokens that are bound to come next, whatever the results."""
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
    is_decode: bool = False
    draft: Sequence[int] = ()
    """The tokens at the end of the segment that the job has not chosen yet."""


class Scheduler(Protocol):
    """The policy that the stepper follows. It is called from the stepper's thread alone."""

    def add(self, jobs: Sequence[Job]) -> None:
        """Queue the jobs of one call."""

    def sweep(self) -> list[Job]:
        """Let go of the jobs that are done, and of those that are backlogged. Give the latter."""

    def schedule(self) -> list[Work]:
        """The next step; empty only if no job is left."""

    def complete(self, step: Sequence[Work], seconds: float) -> None:
        """The step has run, and its jobs have received their results."""

    def abandon(self, step: Sequence[Work]) -> None:
        """The step was broken off, and all its jobs are done."""

    def forget(self) -> None:
        """Drop whatever was kept of finished jobs."""
