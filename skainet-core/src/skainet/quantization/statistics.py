"""Activation statistics of a matrix, and the weighting of its errors that follows from them."""

from dataclasses import dataclass
from functools import cache, cached_property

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
_SINK_WEIGHT = 1000
"""What the first token counts for in a matrix of values: its value reaches every later token."""
_FIRST_DAMPING = 1e-4
"""For the first token's activations, which are nearly the same in every text."""
_USUAL_PEAK = 8
"""The largest square in a block of activations that has no outliers, over the mean square."""
_LEAST_SQUARE = 1e-30
"""Activations with no larger mean square are as good as zero in float32."""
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
    first: Floats | None = None
    """(columns): the mean row at position 0, which counts for as much as all the others.

    There a model builds its attention sink: huge values, which its last layers must cancel exactly.
    """

    @classmethod
    def of_moments(
        cls, moments: Floats, columns: int, count: int, first: Floats | None
    ) -> "Statistics":
        squares = moments[:, _triangle(span_of(columns)).diagonal()]
        return cls(squares.reshape(1, columns), np.array([count], np.float32), moments, first)

    @property
    def is_usable(self) -> bool:
        """Whether any row that is not zero has come, and every sum is finite."""
        n_rows, largest = float(self.counts.sum()), float(self.squares.max())
        return n_rows >= 1 and _LEAST_SQUARE < largest / n_rows < np.inf

    def reordered(self, columns: Ints) -> "Statistics":
        """For the same matrix with its columns in another order, which breaks up the spans."""
        return Statistics(self.squares[:, columns], self.counts)

    def weightings(self, quantizer: Quantizer, role: str = "") -> list[Weighting]:
        """The weighting of the matrix, or of each expert. A typical column's importance is 1.

        `role` is the matrix's, such as "attn_v".
        """
        pooled, typical = self._mean_squares
        floor = _LOOKUP_FLOOR if role == "token_embd" else _FLOOR
        if self.moments is not None:
            first = np.zeros_like(pooled) if self.first is None else self.first
            first = first * ((_SINK_WEIGHT if role == "attn_v" else 1) / typical) ** 0.5
            return [self._with_feedback(quantizer, self.moments, first, typical, floor)]
        means = (self.squares + _PRIOR_ROWS * pooled) / (self.counts[:, None] + _PRIOR_ROWS)
        return [Weighting.of(each / typical + floor) for each in means]

    def rounding_noise(self, block: int) -> Floats:
        """Each column's variance, in units of importance, from rounding activations to 8 bits.

        Runtimes do that with one scale for a block of the weights' size, so a column of outliers
        makes every column of its block coarse.
        """
        pooled, typical = self._mean_squares
        peaks = np.maximum(pooled.reshape(-1, block).max(1) / typical, _USUAL_PEAK)
        return np.repeat(peaks / (12 * 127**2), block)

    @cached_property
    def _mean_squares(self) -> tuple[Floats, float]:
        """Those of each column, over all experts, and that of a typical column."""
        pooled = self.squares.sum(0) / self.counts.sum()
        return pooled, max(np.median(pooled), 1e-6 * pooled.max())

    def _with_feedback(
        self, quantizer: Quantizer, moments: Floats, first: Floats, typical: float, floor: float
    ) -> Weighting:
        """Round the largest columns first, so that all the others can make up for them."""
        count, n_spans = self.counts[0], len(moments)
        squares = self.squares.reshape(n_spans, -1) / (typical * count)
        first = first.reshape(n_spans, -1)
        span = squares.shape[1]
        order = np.argsort(-(squares + first**2), kind="stable").astype(np.int32)
        matrices = np.empty((n_spans, span, span), np.float32)
        for matrix, lower, columns, row in zip(matrices, moments, order, first, strict=True):
            products = lower.take(_triangle(span)[columns].take(columns, axis=1))
            np.divide(products, typical * count, out=matrix)
            matrix += np.outer(row[columns], row[columns])
        # Few rows show correlations by chance, so they are damped more.
        damping = (_DAMPING + span / count) * squares + _FIRST_DAMPING * first**2 + floor
        diagonals = matrices.reshape(n_spans, -1)[:, :: span + 1]
        diagonals += np.take_along_axis(damping, order, axis=1)
        quantizer.factor(matrices)
        importance = np.empty(squares.shape, np.float32)
        np.put_along_axis(importance, order, diagonals, axis=1)
        return Weighting(importance.ravel(), order, matrices)


@cache
def _triangle(span: int) -> NDArray[np.intp]:
    """For each entry of a symmetric matrix, its place in the packed lower triangle."""
    rows, columns = np.indices((span, span))
    lower = np.maximum(rows, columns)
    return np.asarray(lower * (lower + 1) // 2 + np.minimum(rows, columns))
