"""What the drafting loop needs of a network that predicts one token at a time."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Results, Work
from skainet.graph.shortlist import Shortlist


class Predictor(Protocol):
    """A draft model, a prediction head or an assistant. It chooses no tokens and no lengths.

    `start` and `extend` return the jobs that got a row of `results`, in the order of the rows.
    They may leave out any job, for want of room or of context.
    """

    @property
    def results(self) -> Results:
        """The "top_ids" and "top_logits" of the latest prediction."""

    @property
    def shortlist(self) -> Shortlist | None:
        """What "top_ids" index, or None if they are token ids."""

    def follow(self, step: Sequence[Work]) -> None:
        """Keep what is needed of a step of the main model, whose jobs have received its results.

        It is called after every step, even while nothing is drafted, so it must cost little.
        """

    def backlog(self, job: Generation) -> int:
        """About how many rows `start` must evaluate for a job before it can predict."""

    def n_skipped(self, job: Generation) -> int:
        """How many tokens at the start of a job it does without, and could read."""

    def read_skipped(self, job: Generation) -> None:
        """Add those tokens to the job's backlog."""

    def start(self, jobs: Sequence[Generation]) -> Sequence[Generation]:
        """Drop earlier guesses, and predict what follows each job's tokens.

        A job whose backlog exceeds one step gets a chunk of prefill, and no row.
        """

    def extend(self, guesses: Mapping[Generation, int]) -> Sequence[Generation]:
        """Append a guess for some of the jobs that just got a row, and predict what follows it."""

    def release(self, job: Job) -> None:
        """Let go of a job that has stopped running."""

    def clear_cache(self) -> None:
        """Drop whatever was kept of finished jobs."""
