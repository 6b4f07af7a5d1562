"""What a step costs by its number of rows, measured as the model runs."""

import math

_PRIOR = (1.0, 1.04, 1.12, 1.5, 2.5, 4.5, 8.5)
"""For 1, 2, 4, ... 64 rows, relative to one. Memory limits narrow steps, arithmetic wide ones."""
_LEARNING_RATE = 0.15
_LARGEST_ERROR = 0.4  # in the logarithm; a step that the system interrupted must not count much
_FORGETTING = 0.03  # the share of the way back to the prior, once in so many steps:
_FORGETTING_PERIOD = 16


class StepCosts:
    """Estimates a step's time from its rows, relative to a step of one row.

    It learns from the ratio of neighbouring steps, which share their context and load.
    """

    def __init__(self) -> None:
        self._knots = list(_PRIOR)
        self._previous = (0, 0.0)
        self._n_observed = 0
        self.unit_seconds = 0.0
        """How long a step of one row takes at present."""

    def __call__(self, rows: int) -> float:
        upper, share = _locate(rows)
        return self._knots[upper - 1] * (1 - share) + self._knots[upper] * share

    def observe(self, rows: int, seconds: float) -> None:
        """Note a step in which every job decoded."""
        previous, self._previous = self._previous, (rows, seconds)
        unit = seconds / self(rows)
        self.unit_seconds += (unit - self.unit_seconds) * (0.2 if self.unit_seconds else 1)
        if previous[0] not in (0, rows) and previous[1] and seconds:
            self._learn(*sorted([previous, (rows, seconds)]))
        self._n_observed += 1
        if not self._n_observed % _FORGETTING_PERIOD:
            # Decay towards the prior, so that a width measured as slow is tried again.
            pairs = zip(self._knots, _PRIOR, strict=True)
            self._knots = [knot + (prior - knot) * _FORGETTING for knot, prior in pairs]

    def _learn(self, narrow: tuple[int, float], wide: tuple[int, float]) -> None:
        error = math.log(wide[1] / narrow[1] * self(narrow[0]) / self(wide[0]))
        change = _LEARNING_RATE * max(-_LARGEST_ERROR, min(error, _LARGEST_ERROR))
        upper, share = _locate(wide[0])
        knots = self._knots
        for index in range(upper, len(knots)):  # what a width costs more, wider ones do too
            knots[index] *= math.exp(change * share)
        if upper > 1 and narrow[0] < 2 ** (upper - 1):
            knots[upper - 1] *= math.exp(change * (1 - share))
        for index in range(1, len(knots)):
            knots[index] = max(knots[index], knots[index - 1] * 1.01)


def _locate(rows: int) -> tuple[int, float]:
    """The knot at or above `rows`, and how far `rows` is on the way there from the one below."""
    upper = min(max(1, (rows - 1).bit_length()), len(_PRIOR) - 1)
    return upper, rows / (1 << upper - 1) - 1
