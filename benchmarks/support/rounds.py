"""Interleaves contenders, so that a machine whose speed drifts favours none of them."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import TypeVar

Side = TypeVar("Side")
Result = TypeVar("Result")


def in_turn(sides: Sequence[Side], number: int) -> Sequence[Side]:
    """The order of the sides in a round: as given, but reversed in every other one."""
    return sides[::-1] if number % 2 else sides


def interleave(
    sides: Sequence[Side], rounds: int, measure: Callable[[Side, int], Result]
) -> list[list[Result]]:
    """For each side, its result in each round. `measure` takes a side and the round's number."""
    results: dict[Side, list[Result]] = {side: [] for side in sides}
    for number in range(rounds):
        for side in in_turn(sides, number):
            results[side].append(measure(side, number))
    return list(results.values())


def median_ratio(numerators: Iterable[float], denominators: Iterable[float]) -> float:
    """The median of the ratios within each round."""
    return median(a / b for a, b in zip(numerators, denominators, strict=True))
