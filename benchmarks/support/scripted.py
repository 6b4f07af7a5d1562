"""Makes a model with random weights write a given text, so that drafts can be right.

A step's time depends on shapes and not on values. Every row is still computed and sampled; only
the sampled token is then replaced, so drafts are accepted, rejected and rolled back as usual.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unittest.mock import patch

from skainet.engine.generation import Generation
from skainet.engine.job import Results


@contextmanager
def scripted(tokens: Sequence[int]) -> Iterator[None]:
    """Meanwhile, every generation writes `tokens`. It must not ask for more than these."""
    choose = Generation._choose

    def follow(job: Generation, results: Results, row: int) -> int:
        choose(job, results, row)
        return tokens[len(job.tokens) - job.n_prompt]

    with patch.object(Generation, "_choose", follow):
        yield
