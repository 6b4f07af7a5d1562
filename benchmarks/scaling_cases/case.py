"""One thing to time, at two sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Case(NamedTuple):
    name: str
    unit: str
    sizes: tuple[int, int]
    make: Callable[[int], Any]
    """Makes an input of a size. It is not timed, and runs before each call."""
    call: Callable[[Any], object]


def tenfold(
    name: str, large: int, unit: str, make: Callable[[int], Any], call: Callable[[Any], object]
) -> Case:
    """A case of a `large` input, and one of a tenth of that."""
    return Case(name, unit, (large // 10, large), make, call)
