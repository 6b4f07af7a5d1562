"""The job that evaluates known tokens, for their logits or their probabilities."""

from collections.abc import Callable, Sequence

from skainet.engine.job import Job, Results
from skainet.engine.logprobs import check_finite
from skainet.engine.prompt import Prompt


class Evaluation(Job):
    """Calls read(position, results, row) in the stepper, for each position from `first` on."""

    def __init__(
        self, prompt: Prompt, first: int, read: Callable[[int, Results, int], None]
    ) -> None:
        super().__init__(prompt, first)
        self._read = read

    def receive(self, results: Results, rows: range, draft: Sequence[int]) -> None:
        for row in rows:
            check_finite(results, row)
            self._read(self.wanted_from, results, row)
            self.wanted_from += 1
        if self.wanted_from == len(self.tokens):
            self.end()
