"""The conformance suite, over every provider and every native build that this CPU runs."""

import pytest

import needs
import skainet
from backends import providers
from skainet.graph import ops
from skainet.testing import check_conformance, conformance_cases


def cases_of(name):
    # accelerate may be missing, which is for its tests to report; it takes what numpy takes.
    provider, _ = providers.provider_and_rounding("numpy" if name == "accelerate" else name)
    return conformance_cases(provider)


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name in providers.NAMES for case in cases_of(name)], ids=str
)
def test_conformance(name, case):
    provider, rounding = providers.provider_and_rounding(name)
    check_conformance(provider, case, rounding)


def test_the_suite_has_every_op_and_scalar_takes_them_all():
    tested = [node.op for case in cases_of("scalar") for node in case.graph.nodes]
    assert set(map(type, tested)) == set(ops.Op.__subclasses__())
    assert all(map(skainet.registry().find("scalar").takes, tested))


def test_native_is_invariant_and_takes_every_op_in_every_encoding():
    native = needs.module("skainet_backend_native").NativeProvider()
    assert native.batch_invariant
    for op in (node.op for case in cases_of("scalar") for node in case.graph.nodes):
        assert native.takes(op), op
