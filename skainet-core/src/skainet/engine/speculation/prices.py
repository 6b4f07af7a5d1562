"""What rows and time cost, in the tokens that the engine would otherwise make meanwhile."""

from skainet.engine.generation import Generation
from skainet.engine.speculation.step_costs import StepCosts


class Prices:
    """The prices in the step that is being planned, which has `n_rows` before any draft.

    A guess pays if its chance exceeds its price. Deciding each by that rule gives the most tokens
    a second, as long as `speedup` is what drafting has lately gained over plain steps.
    """

    def __init__(
        self, costs: StepCosts, speedup: float, n_rows: int, spare_rows: int, longest_draft: int
    ) -> None:
        self._costs, self._n_rows = costs, n_rows
        self._rate = speedup * n_rows / costs(n_rows)  # tokens in the time of a one-row step
        self._longest_draft = min(longest_draft, spare_rows)
        self.spare_rows = spare_rows
        self.unit_seconds = costs.unit_seconds
        """How long a step of one row takes, or 0 until one has been measured."""

    def longest(self, job: Generation) -> int:
        """The most tokens that a job's draft may have."""
        return min(self._longest_draft, job.longest_draft)

    def of_time(self, units: float) -> float:
        """The price of some time, given in steps of one row."""
        return self._rate * units

    def of_rows(self, count: int, after: int = 0) -> float:
        """The price of `count` more rows in a step that has `after` drafted ones already."""
        before = self._n_rows + after
        return self._rate * (self._costs(before + count) - self._costs(before))
