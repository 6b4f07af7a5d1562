"""What the speculation policy needs of a source of guesses."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Work
from skainet.engine.speculation.prices import Prices


class Draft(NamedTuple):
    """Guesses at a job's next tokens."""

    tokens: Sequence[int] = ()
    chances: Sequence[float] = ()
    """For each token, the chance that it and all before it are accepted."""
    runners_up: Sequence[tuple[int, float]] = ()
    """For each token, if known, another and the chance that it is accepted in that one's place."""


class Drafter(Protocol):
    """Proposes tokens with their chances. It is called from the stepper's thread alone."""

    def propose(self, jobs: Sequence[Generation], prices: Prices) -> Mapping[Generation, Draft]:
        """Guess as many tokens for each job as are worth the time, up to `prices.longest`."""

    def follow(self, step: Sequence[Work]) -> None:
        """Note a step of the main model, whose jobs have received their results."""

    def release(self, job: Job) -> None:
        """Let go of a job that has stopped running."""

    def clear_cache(self) -> None:
        """Drop whatever was kept of finished jobs."""
