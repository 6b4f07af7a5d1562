"""How the native build is chosen, and how ops fall through the providers."""

import dataclasses
import json
import sys

import pytest

import needs
import skainet
from backends import providers
from backends.toolchains import run
from skainet import BackendError, SlowBackendWarning
from skainet.backends import bind
from skainet.graph import Builder
from skainet.testing import random_weight


@pytest.fixture
def native(monkeypatch):
    monkeypatch.delenv("SKAINET_ISA", raising=False)
    return needs.module("skainet_backend_native").NativeProvider


@pytest.fixture
def picky(native):
    """`native` as if it had no kernel for two encodings."""

    class Picky(native):
        def takes(self, op):
            lacking = {"IQ2_XS", "TQ1_0"} & {tensor.encoding.name for tensor in op.tensors}
            return super().takes(op) and not lacking

    return Picky()


@pytest.fixture
def usual(picky, only):
    only(picky, *map(skainet.registry().find, ["scalar", "numpy"]))


def graph_of(*encodings):
    b = Builder()
    x = b.input(256)
    for encoding in encodings:
        x = b.matmul(x, random_weight(encoding, (256, 256)))
    return b.finish_all_rows(y=b.activation(x, "silu"))


def bound(graph, backend=None):
    return [provider.name for provider in bind(graph, backend)]


@pytest.mark.usefixtures("usual")
def test_each_tensor_falls_through_on_its_own_with_one_warning():
    with pytest.warns(SlowBackendWarning, match="IQ2_XS, TQ1_0 fall to .*'numpy'") as warned:
        names = bound(graph_of("Q4_K", "IQ2_XS", "Q6_K", "TQ1_0"))
    assert names == ["native", "numpy", "native", "numpy", "native"]
    assert len(warned) == 1


@pytest.mark.usefixtures("usual")
@pytest.mark.filterwarnings("error")
def test_a_named_backend_is_the_highest_that_is_used(monkeypatch):
    assert bound(graph_of("Q4_K"), "numpy") == ["numpy", "scalar"]
    monkeypatch.setenv("SKAINET_BACKEND", "scalar")
    assert bound(graph_of("Q4_K")) == ["scalar", "scalar"]
    assert bound(graph_of("Q4_K"), "native") == ["native", "native"]


@pytest.mark.usefixtures("usual")
def test_any_op_on_a_slow_provider_warns(monkeypatch):
    b = Builder()
    graph = b.finish_all_rows(y=b.short_conv(b.input(4), random_weight("F32", (4, 99))))
    with pytest.warns(SlowBackendWarning, match="short_conv fall to .*'scalar'"):
        assert bound(graph) == ["scalar"]
    monkeypatch.setenv("SKAINET_STRICT", "1")
    with pytest.raises(BackendError, match="short_conv"):
        bind(graph)


def test_an_op_that_nobody_takes_names_the_distribution(picky, only):
    only(picky)
    with pytest.raises(BackendError, match=r"IQ2_XS.*skainet-backend-scalar"):
        bind(graph_of("IQ2_XS"))


def test_a_family_picks_its_best_build(native, monkeypatch):
    builds = providers.native_builds()
    assert native().instruction_set() == builds[0]
    for family in {build.partition("-")[0] for build in builds}:
        monkeypatch.setenv("SKAINET_ISA", family.upper())
        assert native().instruction_set() == next(b for b in builds if b.startswith(family))


def test_an_instruction_set_that_cannot_run_fails_the_named_backend(native, only, monkeypatch):
    monkeypatch.setenv("SKAINET_ISA", "mmx")
    only(native(), skainet.registry().find("scalar"))
    with pytest.raises(BackendError, match=r"'mmx'.*portable"):
        bind(graph_of("Q4_K"), "native")


def test_the_module_lists_the_providers():
    statuses = skainet.registry().statuses()
    text = run(sys.executable, "-m", "skainet")
    for status in statuses:
        assert f"{status.name} ({status.priority}): " in text
        assert (status.reason or " ".join(status.encodings)) in text
    listed = json.loads(run(sys.executable, "-m", "skainet", "--json"))
    assert listed == json.loads(json.dumps(list(map(dataclasses.asdict, statuses))))
