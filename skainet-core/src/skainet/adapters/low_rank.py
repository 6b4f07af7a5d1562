"""The arithmetic of a LoRA: W + BA, and for DoRA each output then scaled to its magnitude."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skainet.tensors import Floats, Ints, PackedTensor

Pick = Ints | slice


class Factors(NamedTuple):
    """The two matrices whose product an adapter adds to a weight."""

    b: Floats
    """(rows, rank), with the adapter's scale in it."""
    a: Floats
    """(rank, columns)"""
    row_norms: Floats | None = None
    """DoRA's magnitudes, for a linear layer."""
    column_norms: Floats | None = None
    """The same for a table of embeddings, whose outputs are its columns."""


@dataclass(frozen=True)
class LowRank:
    """What a LoRA adds to one matrix. A bias counts as a matrix of one column."""

    shape: tuple[int, int]
    read: Callable[[], Factors]

    def picked(self, shape: tuple[int, int], picks: Callable[[], tuple[Pick, Pick]]) -> "LowRank":
        """The change to some of the rows and columns, in the order that `picks` gives."""

        def read() -> Factors:
            (b, a, row_norms, column_norms), (rows, columns) = self.read(), picks()
            return Factors(
                b[rows],
                a[:, columns],
                None if row_norms is None else row_norms[rows],
                None if column_norms is None else column_norms[columns],
            )

        return LowRank(shape, read)

    def rows(self, kept: Ints) -> "LowRank":
        """The change to some of the rows."""
        return self.picked((len(kept), self.shape[1]), lambda: (kept, np.s_[:]))

    def added_to(self, base: PackedTensor) -> Iterator[Floats]:
        """The merged matrix, a few rows at a time."""
        b, a, row_norms, column_norms = self.read()

        def sums() -> Iterator[tuple[slice, Floats]]:
            start = 0
            for packed in replace(base).slices(base.encoding):  # so that no copy is kept
                values = base.encoding.decode(packed)
                rows = slice(start, start := start + len(values))
                yield rows, values + b[rows] @ a

        if column_norms is not None:
            squares = sum(np.square(values).sum(0) for _, values in sums())
            column_norms = column_norms / np.sqrt(squares)
        for rows, values in sums():
            if row_norms is not None:
                values *= (row_norms[rows] / np.linalg.norm(values, axis=1))[:, None]
            yield values if column_norms is None else values * column_norms
