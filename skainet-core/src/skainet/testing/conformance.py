"""Compares a provider with `scalar`, and its matmuls with a reference that rounds as they do."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import numpy as np

from skainet.backends import PerOpProvider, Provider, bind, matmul_functions
from skainet.testing import cached_cases, matmul_cases, rowwise_cases
from skainet.testing.case import Case
from skainet.testing.gates import assert_close_on_average, assert_close_per_element
from skainet.testing.references import Rounding, reference_matmul
from skainet.testing.replay import Outcome, Replay, all_at_once, ragged, rolled_back, row_by_row

_EXACT = Rounding()
_CUTS_AND_THREADS = ((all_at_once, 2), (ragged, 5), (row_by_row, 1))
_WITH_A_CACHE = (*_CUTS_AND_THREADS, (rolled_back, 3))
_SPARED_SHARE = 0.2
_F16_TOLERANCE = 1e-2  # a value of several times the RMS may round to its neighbour


class _RoundedMatmuls(PerOpProvider):
    def __init__(self, rounding: Rounding) -> None:
        self.functions = matmul_functions(partial(reference_matmul, rounding=rounding))


@cache
def _all_cases() -> tuple[Case, ...]:
    return (*matmul_cases.cases(), *rowwise_cases.cases(), *cached_cases.cases())


def conformance_cases(provider: Provider) -> list[Case]:
    """The cases in which the provider takes at least one op. `scalar` runs the other ops."""
    return [
        case for case in _all_cases() if any(provider.takes(node.op) for node in case.graph.nodes)
    ]


@contextmanager
def _noting(where: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        error.add_note(where)
        raise


def _over_scalar(case: Case, provider: Provider, taken: tuple[bool, ...]) -> list[Provider]:
    scalars = bind(case.graph, "scalar", report=False)
    return [provider if flag else scalar for flag, scalar in zip(taken, scalars, strict=True)]


@cache
def _expected(case: Case, rounding: Rounding, rounded: tuple[bool, ...]) -> Outcome:
    providers = _over_scalar(case, _RoundedMatmuls(rounding), rounded)
    return Replay(case).run(providers, all_at_once(case), 1)


def _check_values(case: Case, outcome: Outcome, expected: Outcome, exact: Outcome) -> None:
    may_tip = case.rounds_a_result and expected is not exact
    for name, actual in outcome.results.items():
        spared = int(len(actual) * _SPARED_SHARE) if may_tip else 0
        with _noting(f"in the result {name!r}"):
            assert_close_per_element(actual, expected.results[name], case.tolerance, spared)
            assert_close_on_average(actual, exact.results[name])
    for spec, stored in expected.caches.items():
        written = ~np.isnan(stored)
        tolerance = _F16_TOLERANCE if stored.dtype == np.float16 else case.tolerance
        with _noting(f"in the cache {spec.name!r}"):
            assert_close_per_element(outcome.caches[spec][written], stored[written], tolerance)


def _check_same_bits(outcome: Outcome, first: Outcome) -> None:
    for name, actual in outcome.results.items():
        with _noting(f"in the bits of {name!r}, which must not depend on steps or threads"):
            assert_close_per_element(actual.view(np.int32), first.results[name].view(np.int32))


def check_conformance(provider: Provider, case: Case, rounding: Rounding = _EXACT) -> None:
    """Raise AssertionError unless a probed provider passes both gates on the case.

    The rows are run in one step, in ragged steps and one by one, on 2, 5 and 1 threads, and with a
    cache also among rows that are rolled back. A provider that declares `batch_invariant` must give
    the same bits each time.
    """
    taken = tuple(provider.takes(node.op) for node in case.graph.nodes)
    providers = _over_scalar(case, provider, taken)
    matmuls = tuple(_RoundedMatmuls(rounding).takes(node.op) for node in case.graph.nodes)
    rounded = tuple(a and b for a, b in zip(taken, matmuls, strict=True))
    exact = _expected(case, _EXACT, matmuls)
    expected = _expected(case, rounding, rounded) if rounding != _EXACT and any(rounded) else exact

    replay = Replay(case)
    outcomes: list[Outcome] = []
    for cut, threads in _WITH_A_CACHE if case.graph.caches else _CUTS_AND_THREADS:
        with _noting(f"of {case}, run {cut.__name__} on {threads} threads"):
            outcomes.append(replay.run(providers, cut(case), threads))
            _check_values(case, outcomes[-1], expected, exact)
            if all(each.batch_invariant for each in providers):
                _check_same_bits(outcomes[-1], outcomes[0])
