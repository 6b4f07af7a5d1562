"""The two ways in which a result is compared. Both raise AssertionError."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

PER_ELEMENT = 1e-4
ON_AVERAGE = 0.03


def _rms(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64)))) if values.size else 0.0


def _errors(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """Absolute errors: zero where neither value is finite, and infinite where only one is."""
    if actual.shape != expected.shape:
        raise AssertionError(f"the shape is {actual.shape}, not {expected.shape}")
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual.astype(np.float64) - expected)
    errors = np.where(np.isfinite(errors), errors, np.inf)
    return np.where(np.isfinite(actual) | np.isfinite(expected), errors, 0.0)


def assert_close_per_element(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: float = PER_ELEMENT, spared: int = 0
) -> None:
    """Check each element against a reference of the same algorithm: the tight gate.

    Outside at most `spared` rows, no element is further off than `tolerance` times the RMS of
    `expected`. Integers must be equal.
    """
    errors = _errors(actual, expected)
    limit = tolerance * _rms(expected[np.isfinite(expected)]) if expected.dtype.kind == "f" else 0
    is_wrong = errors > limit
    if np.count_nonzero(is_wrong.any(axis=-1)) > spared:
        worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        raise AssertionError(
            f"{is_wrong.sum()} of {errors.size} elements are off by more than {limit:.3g}; "
            f"the worst, at {worst}, is {actual[worst]} instead of {expected[worst]}"
        )


def assert_close_on_average(actual: NDArray[Any], exact: NDArray[Any]) -> None:
    """Check that the RMS error from exact arithmetic is within 3% of the RMS: the loose gate."""
    error, size = _rms(_errors(actual, exact)), _rms(exact[np.isfinite(exact)])
    if error > ON_AVERAGE * size:
        raise AssertionError(f"the RMS error is {error:.3g}, on a result whose RMS is {size:.3g}")
