"""What the speculation policy needs of a source of guesses."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Work


class Draft(NamedTuple):
    """Guesses at a job's next tokens."""

    tokens: Sequence[int] = ()
    chances: Sequence[float] = ()
    """For each token, the chance that it and all before it are accepted."""


class Forecast(NamedTuple):
    """What each further token of a draft is expected to gain and to cost."""

    acceptance: float
    seconds: float


class Drafter(Protocol):
    """Proposes tokens with their chances. It is called from the stepper's thread alone."""

    def forecast(self) -> Forecast | None:
        """What to expect of `propose`, or None if proposing costs next to nothing."""

    def propose(self, jobs: Sequence[Generation], depth: int) -> Mapping[Generation, Draft]:
        """Guess up to `depth` tokens for each job, and no more than its `longest_draft`."""

    def follow(self, step: Sequence[Work]) -> None:
        """Note a step of the main model, whose jobs have received their results."""

    def observe(self, n_drafted: int, n_accepted: int) -> None:
        """Learn how one of its drafts fared."""

    def release(self, job: Job) -> None:
        """Let go of a job that has stopped running."""

    def clear_cache(self) -> None:
        """Drop whatever was kept of finished jobs."""
