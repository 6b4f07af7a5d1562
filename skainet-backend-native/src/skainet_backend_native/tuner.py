"""Finds the fastest tuning from the steps that a model runs anyway.

A model's layers repeat, so one step holds many pairs of kernels that do the same work within a
millisecond of each other. In each pair one runs with the best tuning so far and the other with a
challenger. Whatever else slows the machine slows both, and a step gives dozens of comparisons.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from skainet_backend_native.tuning import Tuning

_LEAST_GAIN = 0.01  # for which a tuning is changed
_CONFIDENCE = 3.0  # standard errors
_LEAST_DEVIATION = 0.03  # of one comparison, however well the first few agree
_LARGEST_EFFECT = 0.5  # in the logarithm; a kernel that the system interrupted must not count much
_ROUND_SECONDS, _ROUND_STEPS = 0.5, range(4, 40)
"""A round in which no challenger wins takes this much work, within these numbers of steps."""
_SHORTEST_REST, _LONGEST_REST = 2.0, 64.0
"""Seconds of work between rounds. Rests grow for as long as the best tuning stays the best."""

Pairs = NDArray[np.intp]


def pairs_of_like_kernels(kinds: Sequence[Hashable]) -> Pairs:
    """Indices of neighbours among the kernels of each kind, as (pairs, 2)."""
    members: dict[Hashable, list[int]] = defaultdict(list)
    for index, kind in enumerate(kinds):
        members[kind].append(index)
    pairs = [pair for each in members.values() for pair in zip(each[::2], each[1::2], strict=False)]
    return np.array(pairs, np.intp).reshape(-1, 2)


class _Round:
    """Compares challengers with the best tuning, dropping each once it has clearly lost."""

    def __init__(self, challengers: Sequence[Tuning], pairs: Pairs) -> None:
        self._challengers, self._pairs = challengers, pairs
        self._fields = np.array(challengers, np.int32)
        self._remaining = np.arange(len(challengers))
        self._sums = np.zeros((4, len(challengers)))  # of w, w^2, w * gain and w * gain^2
        self._n_steps, self._seconds = 0, 0.0
        self.winner: Tuning | None = None

    @property
    def is_over(self) -> bool:
        is_long = self._seconds >= _ROUND_SECONDS and self._n_steps >= _ROUND_STEPS.start
        is_long = is_long or self._n_steps >= _ROUND_STEPS.stop
        return bool(self.winner) or not len(self._remaining) or is_long

    def assign(self, table: NDArray[np.int32]) -> None:
        """Give challengers their kernels. They swap sides, and then move on to the next pair."""
        side, shift = self._n_steps % 2, self._n_steps // 2
        self._tried, self._controls = self._pairs[:, side], self._pairs[:, 1 - side]
        self._assigned = self._remaining[
            (np.arange(len(self._pairs)) + shift) % len(self._remaining)
        ]
        table[self._tried] = self._fields[self._assigned]

    def observe(self, nanoseconds: NDArray[np.int64]) -> None:
        self._n_steps += 1
        self._seconds += nanoseconds.sum() / 1e9
        tried, control = nanoseconds[self._tried] + 1.0, nanoseconds[self._controls] + 1.0
        gains = np.log(control / tried).clip(-_LARGEST_EFFECT, _LARGEST_EFFECT)
        # A kernel counts by its length. Noise only adds time, so the shorter reading is the truer.
        weights = np.minimum(tried, control)
        terms = (weights, weights**2, weights * gains, weights * gains**2)
        self._sums += [np.bincount(self._assigned, term, len(self._challengers)) for term in terms]
        self._judge()

    def _judge(self) -> None:
        total, squares, gain, gain_squares = self._sums[:, self._remaining] + 1e-9
        mean = gain / total
        variance = np.maximum(gain_squares / total - mean**2, _LEAST_DEVIATION**2)
        # Unequal weights leave total^2 / squares comparisons, one of which goes to the variance.
        error = _CONFIDENCE * np.sqrt(variance / np.maximum(total**2 / squares - 1, 1e-9))
        certain = mean - error
        if certain.max() > _LEAST_GAIN and self._n_steps > 1:  # so it has been on both sides
            self.winner = self._challengers[self._remaining[certain.argmax()]]
        self._remaining = self._remaining[mean + error > _LEAST_GAIN]


class Tuner:
    """Tunes one class of steps. Run each step with `table`, and then call `observe` or `rest`."""

    def __init__(
        self,
        start: Tuning,
        alternatives: Callable[[Tuning], Iterable[Tuning]],
        n_kernels: int,
        pairs: Callable[[], Pairs],
    ) -> None:
        self.best = start
        self.table = np.full((n_kernels, len(start)), start, np.int32)
        """A tuning for each kernel of the next step."""
        self._alternatives, self._pairs = alternatives, pairs
        self._round: _Round | None = None
        self._next_rest = _SHORTEST_REST
        self._rest_left = 0.0  # so the first step, which meets cold memory, is left alone

    @property
    def is_comparing(self) -> bool:
        """Whether the next step is to be timed kernel by kernel."""
        return self._round is not None

    def rest(self, seconds: float) -> None:
        """Note a step that compared nothing."""
        self._rest_left -= seconds
        if self._rest_left <= 0:
            self._begin_round()

    def observe(self, nanoseconds: NDArray[np.int64]) -> None:
        """Note how long each kernel of a step took."""
        assert self._round
        self._round.observe(nanoseconds)
        self.best = self._round.winner or self.best
        self.table[:] = self.best
        if self._round.winner:
            self._next_rest = _SHORTEST_REST
            self._begin_round()
        elif self._round.is_over:
            self._round, self._rest_left = None, self._next_rest
            self._next_rest = min(2 * self._next_rest, _LONGEST_REST)
        else:
            self._round.assign(self.table)

    def _begin_round(self) -> None:
        if len(pairs := self._pairs()):
            self._round = _Round(list(self._alternatives(self.best)), pairs)
            self._round.assign(self.table)
        else:
            self._rest_left = np.inf
