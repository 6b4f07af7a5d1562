"""A case of the conformance suite: a small graph, and the sequences that are fed to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skainet.graph import Graph
from skainet.testing.gates import PER_ELEMENT

VOCABULARY = 50
"""The ids of a case's tokens are below this."""

Draw = Callable[[np.random.Generator, tuple[int, int]], ArrayLike]
Indices = Mapping[str, Callable[[NDArray[np.intp]], ArrayLike]]


def normal(rng: np.random.Generator, shape: tuple[int, int]) -> ArrayLike:
    return rng.standard_normal(shape)


@dataclass(frozen=True, eq=False)
class Case:
    """Every row of every sequence has fixed inputs, however the rows are cut into steps."""

    name: str
    graph: Graph
    lengths: tuple[int, ...] = (19, 1, 8)
    """How many tokens each sequence has."""
    wanted: int = 0
    """For results in the "outputs" domain: how many of each sequence's last rows are wanted."""
    draw: Draw = normal
    """Gives each of the graph's float inputs, as (all rows, width)."""
    tolerance: float = PER_ELEMENT
    rounds_a_result: bool = False
    """Whether a matmul reads another op's result. A last bit of that can tip a rounding and spoil
    its row, so a few rows may miss the tight gate if the provider rounds activations."""
    indices: Indices = field(default_factory=dict)
    """For integer inputs that are not to have their defaults: their values at some positions."""

    def __str__(self) -> str:
        return self.name
