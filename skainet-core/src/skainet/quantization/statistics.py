"""Activation statistics of a matrix, and the weighting of its errors that follows from them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from skainet.backends import Quantizer, Weighting
from skainet.backends.quantizer import span_of
from skainet.tensors import Floats, Ints

_DAMPING = 0.03
"""Of its own mean square, what is added to each column, so that feedback never relies on it all."""
_FLOOR = 0.02
"""The same, of the typical column's. Other texts wake columns that this one left quiet."""
_LOOKUP_FLOOR = 1.0
"""The same for a matrix that is also the table of embeddings, in which all columns count alike."""
_PRIOR_ROWS = 32
"""An expert's statistics are blended with this many rows' worth of the average expert's."""


@dataclass(frozen=True, eq=False)
class Statistics:
    """Sums over the rows of activations that a matrix, or each of a stack of experts, has met."""

    squares: Floats
    """(experts or 1, columns)."""
    counts: Floats
    """(experts or 1), of rows."""
    moments: Floats | None = None
    """The products of each span's columns, as `Quantizer.add_moments` leaves them."""

    @classmethod
    def of_moments(cls, moments: Floats, columns: int, count: int) -> "Statistics":
        squares = moments[:, _triangle(span_of(columns)).diagonal()]
        return cls(squares.reshape(1, columns), np.array([count], np.float32), moments)

    @property
    def is_usable(self) -> bool:
        """Whether any row has come, and every sum is finite."""
        is_sound = np.isfinite(self.squares).all() and self.squares.min() >= 0
        return bool(is_sound and self.squares.any() and self.counts.min() >= 0 < self.counts.sum())

    def reordered(self, columns: Ints) -> "Statistics":
        """For the same matrix with its columns in another order, which breaks up the spans."""
        return Statistics(self.squares[:, columns], self.counts)

    def weightings(self, quantizer: Quantizer, *, is_table: bool = False) -> list[Weighting]:
        """The weighting of the matrix, or of each expert. A typical column's importance is 1."""
        pooled = self.squares.sum(0) / self.counts.sum()
        typical = max(np.median(pooled), 1e-6 * pooled.max())
        floor = _LOOKUP_FLOOR if is_table else _FLOOR
        if self.moments is not None:
            return [self._with_feedback(quantizer, self.moments, typical * self.counts[0], floor)]
        means = (self.squares + _PRIOR_ROWS * pooled) / (self.counts[:, None] + _PRIOR_ROWS)
        return [Weighting.of(each / typical + floor) for each in means]

    def _with_feedback(
        self, quantizer: Quantizer, moments: Floats, unit: float, floor: float
    ) -> Weighting:
        """Round the largest columns first, so that all the others can make up for them."""
        squares = self.squares.reshape(len(moments), -1)
        span = squares.shape[1]
        order = np.argsort(-squares, kind="stable").astype(np.int32)
        matrices = np.empty((len(moments), span, span), np.float32)
        for matrix, lower, turns in zip(matrices, moments, order, strict=True):
            np.divide(lower.take(_triangle(span)[turns].take(turns, axis=1)), unit, out=matrix)
        diagonals = matrices.reshape(len(moments), -1)[:, :: span + 1]
        diagonals *= 1 + _DAMPING + span / self.counts[0]  # few rows show chance correlations
        diagonals += floor
        quantizer.factor(matrices)
        importance = np.empty_like(squares)
        np.put_along_axis(importance, order, diagonals, axis=1)
        return Weighting(importance.ravel(), order, matrices)


@cache
def _triangle(span: int) -> NDArray[np.intp]:
    """For each entry of a symmetric matrix, its place in the packed lower triangle."""
    rows, columns = np.indices((span, span))
    lower = np.maximum(rows, columns)
    return np.asarray(lower * (lower + 1) // 2 + np.minimum(rows, columns))
