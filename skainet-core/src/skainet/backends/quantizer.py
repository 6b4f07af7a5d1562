"""The quantiser's inner loops, in NumPy. They are the reference for those that providers offer."""

from dataclasses import dataclass

import numpy as np

from skainet.tensors import Bytes, Encoding, Floats, Ints, grids
from skainet.tensors.grids import Grid

MAX_SPAN = 256
_HEADROOM = 1.06  # lets the widest group of a block try a larger scale too
_TIE_BREAK = 1e-4  # later trials must be better by this share, so that rounding decides no tie

Line = tuple[Floats, Floats]
"""For each row a scale and an offset; or a block's units, of which those are multiples."""


def span_of(columns: int) -> int:
    """How many columns of a row are encoded together. The row is a multiple of 32."""
    return next(span for span in range(MAX_SPAN, 0, -32) if columns % span == 0)


@dataclass(frozen=True, eq=False)
class Weighting:
    """What an error costs in each column of a matrix, and how other columns can make up for it."""

    importance: Floats
    """(columns), all positive: the cost of an error of 1."""
    order: Ints
    """(spans, span): each span's columns in the order in which they are rounded."""
    feedback: Floats | None = None
    """(spans, span, span), in that order: the result of `Quantizer.factor`."""

    @classmethod
    def of(cls, importance: Floats) -> "Weighting":
        """A weighting without error feedback."""
        span = span_of(len(importance))
        order = np.tile(np.arange(span, dtype=np.int32), (len(importance) // span, 1))
        return cls(np.ascontiguousarray(importance, np.float32), order)


class Quantizer:
    """Encodes matrices. No result may depend on the thread count, nor one row's on another."""

    def values_per_call(self, source: Encoding) -> int:
        """How many values `encode` should be given at once, which bounds its temporaries."""
        return 1 << 19

    def add_moments(self, x: Floats, moments: Floats) -> None:
        """Add each span's x.T @ x to its row of `moments`, which has just the lower triangle."""
        spans = x.reshape(len(x), len(moments), -1)
        moments += np.einsum("rsi,rsj->sij", spans, spans)[:, *np.tril_indices(spans.shape[2])]

    def factor(self, moments: Floats) -> None:
        """In each matrix, in place, regress every variable on the later ones.

        The diagonal becomes the variance that is left, and the rest of the row minus the
        coefficients. What is below the diagonal is undefined.
        """
        for last in range(moments.shape[1] - 1, 0, -1):
            shares = -moments[:, :last, last] / moments[:, last, last, None]
            moments[:, :last] += shares[:, :, None] * moments[:, None, last]
            moments[:, :last, last] = shares

    @np.errstate(all="ignore")
    def encode(
        self,
        rows: Bytes,
        source: Encoding,
        grid: Grid,
        trials: Floats,
        weighting: Weighting,
        out: Bytes,
    ) -> float:
        """Encode rows into `out`, and return the sum of importance * error^2.

        A trial is the two levels on which a group's anchors are put, and each group takes its best.
        With no trials, its largest magnitude goes on the top level. The sum is not finite if a
        value is not.
        """
        n_spans, span = weighting.order.shape
        values = source.decode(rows).reshape(len(rows), n_spans, span)
        error = 0.0
        for index, part in enumerate(np.split(out, n_spans, axis=1)):
            tile = _Tile(grid, values[:, index], weighting.importance[index * span :][:span])
            if len(trials):
                feedback = None if weighting.feedback is None else weighting.feedback[index]
                tile.round(trials, weighting.order[index], feedback)
            else:
                tile.round_plainly()
            part[:] = tile.packed()
            error += tile.error()
        return error


def _quotient(a: Floats | float, b: Floats) -> Floats:
    return np.where(np.abs(b) > 1e-30, a / b, 0).astype(np.float32)


def _nearest_half(x: Floats) -> Floats:
    return x.astype(np.float16).astype(np.float32)


def _nearest_level(grid: Grid, place: Floats) -> tuple[Ints, Floats]:
    """The code and the value of the level that is nearest to each place."""
    place = np.nan_to_num(place).clip(0, grid.top)
    if not grid.levels:
        return np.rint(place).astype(np.int32), np.rint(place)
    codes = np.searchsorted(grid.thresholds, place, "right").astype(np.int32) - 1
    return codes, np.array(grid.levels, np.float32)[codes]


def _anchors(grid: Grid, groups: Floats) -> tuple[Floats, Floats]:
    """The two values by which trials place a group: its least and greatest, or without an offset 0
    and the one of greatest magnitude."""
    low, high = groups.min(-1), groups.max(-1)
    if grid.has_offset:
        return np.minimum(low, 0) if grid.most_multiple else low, high
    return np.zeros_like(low), np.where(-low > high, low, high)


def _storable(grid: Grid, x: Floats, unit: Floats) -> Floats:
    """The nearest scale or offset that a block can store."""
    if not grid.most_multiple:
        return _nearest_half(x)
    least = 0 if grid.has_offset else -grid.most_multiple - 1
    return np.asarray(unit * np.rint(_quotient(x, unit).clip(least, grid.most_multiple)))


def _best_line(grid: Grid, x: Floats, importance: Floats, trials: Floats, units: Line) -> Line:
    """Round a group as each trial says, fit a storable line to those levels, and keep the best."""
    first, second = _anchors(grid, x)
    step = (second - first) / (trials[:, 1:] - trials[:, :1])  # (trials, rows)
    places = (x - first[:, None]) * _quotient(1, step)[..., None] + trials[:, :1, None]
    levels = _nearest_level(grid, places)[1] - grid.zero

    def mean(values: Floats) -> Floats:
        return np.asarray((values * importance).sum(-1) / importance.sum())

    centred = levels - mean(levels)[..., None] if grid.has_offset else levels
    spread = mean(centred * centred)
    slope = np.where(spread > 1e-4, mean(centred * (places - grid.zero - levels)) / spread, 0)
    scale = _storable(grid, step + step * slope, units[0])
    misses = x - scale[..., None] * levels
    offset = _storable(grid, mean(misses), units[1]) if grid.has_offset else np.zeros_like(scale)
    errors = mean(np.square(misses - offset[..., None]))
    best = (errors.T * (1 + _TIE_BREAK * np.arange(len(trials)))).argmin(1), np.arange(len(x))
    return scale[best], offset[best]


class _Tile:
    """One span of some rows, as it is being encoded."""

    def __init__(self, grid: Grid, values: Floats, importance: Floats) -> None:
        self.grid, self.importance = grid, importance
        self.x = values.copy()
        self.groups = self.x.reshape(len(values), -1, grid.group_size)
        self.codes = np.zeros(values.shape, np.int32)
        self.excess = np.zeros_like(self.x)
        self.scales, self.offsets = np.zeros((2, *self.groups.shape[:2]), np.float32)
        self.units = self._units()

    def _units(self) -> Line:
        """Units by which the widest group is just within reach, if the span is one large block."""
        grid, (first, second) = self.grid, _anchors(self.grid, self.groups)
        share = _HEADROOM / max(grid.most_multiple, 1)
        unit = np.abs(second - first).max(1) * (share / (grid.zero or grid.top))
        return _nearest_half(unit), _nearest_half(first.min(1) * share)

    def round_plainly(self) -> None:
        """Round as ggml does for Q8_0: by the unrounded scale, and halves away from zero."""
        scales = np.abs(self.groups).max(-1, keepdims=True) / self.grid.zero
        places = self.groups * _quotient(1, scales)
        levels = np.trunc(places + np.copysign(np.float32(0.49999997), places))
        self.scales[:] = _nearest_half(scales[..., 0])
        self.codes[:] = levels.reshape(self.x.shape) + self.grid.zero
        self.excess[:] = (self.scales[..., None] * levels - self.groups).reshape(self.x.shape)

    def round(self, trials: Floats, order: Ints, feedback: Floats | None) -> None:
        """Round the columns in their order. A group is fitted when its first column's turn comes,
        and each column's error is made up for in those that are still to be rounded."""
        grid, fitted = self.grid, set()
        for turn, column in enumerate(order):
            group = column // grid.group_size
            if group not in fitted:
                fitted.add(group)
                importance = self.importance.reshape(-1, grid.group_size)[group]
                line = _best_line(grid, self.groups[:, group], importance, trials, self.units)
                self.scales[:, group], self.offsets[:, group] = line
            scale, value = self.scales[:, group], self.x[:, column] - self.offsets[:, group]
            self.codes[:, column], level = _nearest_level(grid, _quotient(value, scale) + grid.zero)
            self.excess[:, column] = excess = scale * (level - grid.zero) - value
            if feedback is not None:
                self.x[:, order[turn + 1 :]] += np.outer(excess, feedback[turn, turn + 1 :])

    def error(self) -> float:
        return float((self.importance * self.excess**2).sum(dtype=np.float64))

    def packed(self) -> Bytes:
        grid = self.grid
        codes = self.codes.reshape(-1, grid.block_size)
        rest = np.zeros((len(codes), grids.N_FIELDS), np.int32)
        units = self.scales, self.offsets
        if grid.most_multiple:
            for start, values, unit in zip(
                (grids.SCALES, grids.MINIMUMS), units, self.units, strict=True
            ):
                rest[:, start : start + values.shape[1]] = np.rint(_quotient(values, unit[:, None]))
            units = self.units[0], -self.units[1]
        rest[:, grids.UNIT :] = np.array(units, np.float16).view(np.uint16).reshape(2, -1).T
        field, bias, shift, n_bits, position = grid.pieces.T
        bits = (np.hstack([codes, rest])[:, field] + bias >> shift) & (1 << n_bits) - 1
        blocks = np.zeros((len(codes), grid.block_bytes), np.uint8)
        np.bitwise_or.at(blocks.T, position // 8, (bits << position % 8).T.astype(np.uint8))
        return blocks.reshape(len(self.x), -1)
