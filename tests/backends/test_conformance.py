"""The conformance suite, over every provider and every native build that this CPU runs."""

import pytest

import skainet
from skainet.testing import Rounding, check_conformance, conformance_cases


def _providers():
    for name in ("scalar", "numpy"):
        yield name, skainet.registry().find(name), Rounding()
    try:
        from skainet_backend_native import NativeProvider, usable_builds
    except ImportError:
        return
    for build in usable_builds():
        provider = NativeProvider(build)
        assert provider.probe() is None
        yield f"native-{build}", provider, Rounding(int8=True, bfloat16=build == "avx512-bf16")


@pytest.mark.parametrize(
    ("provider", "rounding", "case"),
    [
        pytest.param(provider, rounding, case, id=f"{name}-{case}")
        for name, provider, rounding in _providers()
        for case in conformance_cases(provider)
    ],
)
def test_conformance(provider, rounding, case):
    check_conformance(provider, case, rounding)
