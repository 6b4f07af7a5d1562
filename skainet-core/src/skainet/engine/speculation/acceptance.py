"""Learns the chance that a guess is right from its predictor's confidence in it."""

from bisect import bisect
from collections.abc import Sequence

_EDGES = (0.1, 0.25, 0.45, 0.65, 0.85, 0.95, 0.99)
"""Bins of confidence. They narrow towards 1, where a small error misjudges a long draft."""
# Where learning starts: each bin's hits with SmolLM2-135M drafting for the 1.7B at 0.7.
GUESS_PRIOR = (0.07, 0.2, 0.3, 0.48, 0.67, 0.83, 0.92, 0.98)
RUNNER_UP_PRIOR = (0.03, 0.16, 0.25, 0.38, 0.38, 0.38, 0.4, 0.4)
_PRIOR_WEIGHT = 4  # in trials
_MEMORY = 64  # a bin follows about this many of its latest trials
_STREAK_MEMORY = 16  # `_found` and `_expected` follow about this many, whatever their bins
_LEAST_BY_CHANCE = 0.6  # over so few trials, luck alone seldom gives less of the expected hits
_PROOF = 3  # hits among them; a predictor with fewer has not shown that it is of use


class AcceptanceRates:
    """The share of hits in each bin of confidence, and how often each bin comes up.

    Bins learn slowly, so all are marked down while far fewer guesses hit than they promise.
    """

    def __init__(self, prior: Sequence[float]) -> None:
        self._chances = list(prior)
        self._trials = [_PRIOR_WEIGHT] * len(prior)
        self._shares = [1 / len(prior)] * len(prior)
        self._found = self._expected = 0.5  # little, so that first misses count for much
        self._trust = 1.0

    @property
    def is_proven(self) -> bool:
        """Whether guesses have lately been right, so that the chances rest on more than a prior."""
        return self._found >= _PROOF

    def chance(self, confidence: float) -> float:
        return self._trust * self._chances[bisect(_EDGES, confidence)]

    def expected_gain(self, reach: float, price: float) -> float:
        """What one more guess should gain, if it gets a row only when it is worth the `price`.

        `reach` is the chance that all guesses before it are right.
        """
        reach *= self._trust
        bins = zip(self._shares, self._chances, strict=True)
        return sum([share * (reach * hit - price) for share, hit in bins if reach * hit > price])

    def score(self, confidence: float, is_right: bool) -> None:
        index, chances = bisect(_EDGES, confidence), self._chances
        self._found += is_right - self._found / _STREAK_MEMORY
        self._expected += chances[index] - self._expected / _STREAK_MEMORY
        self._trust = min(1.0, self._found / self._expected / _LEAST_BY_CHANCE)
        self._trials[index] = min(self._trials[index] + 1, _MEMORY)
        chances[index] += (is_right - chances[index]) / self._trials[index]
        self._shares = [share - share / _MEMORY for share in self._shares]
        self._shares[index] += 1 / _MEMORY
