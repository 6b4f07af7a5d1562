"""The CBLAS binding. Its arithmetic is held to the conformance suite like any provider's."""

import sys

import numpy as np
import pytest

import needs
import skainet
from backends import providers
from backends.toolchains import run
from skainet import PackedTensor
from skainet.testing import assert_close_per_element

not_on_macos = pytest.mark.skipif(sys.platform == "darwin", reason="macOS has the framework")


@pytest.fixture
def accelerate(monkeypatch):
    monkeypatch.delenv("SKAINET_CBLAS", raising=False)
    return needs.module("skainet_backend_accelerate").AccelerateProvider


@not_on_macos
def test_it_says_that_it_needs_macos(accelerate):
    assert "needs macOS" in accelerate().probe()


@not_on_macos
def test_a_setting_names_another_library(accelerate, monkeypatch, only):
    monkeypatch.setenv("SKAINET_CBLAS", providers.cblas_library())
    only(skainet.registry().find("numpy"), accelerate())
    assert skainet.registry().available_names() == ["accelerate", "numpy"]


def test_a_missing_library_is_a_reason(accelerate, tmp_path):
    assert "did not load" in accelerate(str(tmp_path / "absent.so")).probe()


def test_a_misaligned_read_only_weight(accelerate, only):
    only(accelerate(providers.cblas_library()))
    x, dense = np.random.default_rng(0).standard_normal((2, 5, 40), np.float32)
    weight = PackedTensor.from_bytes(memoryview(b"-" + dense.tobytes())[1:], "F32", (5, 40))
    assert_close_per_element(skainet.matmul(x, weight, backend="accelerate"), x @ dense.T)


@pytest.mark.skipif(sys.platform != "linux", reason="builds an ELF library")
@pytest.mark.parametrize(
    ("symbols", "chosen"),
    [(["cblas_sgemm", "cblas_sgemm$NEWLAPACK"], "cblas_sgemm$NEWLAPACK"), (["other"], None)],
)
def test_the_newer_symbol_is_preferred(accelerate, tmp_path, symbols, chosen):
    library = tmp_path / "symbols.so"
    source = "".join(f"void {symbol}(void) {{}}\n" for symbol in symbols)
    run(needs.program("gcc"), "-shared", "-fPIC", "-o", library, "-xc", "-", input=source)
    provider = accelerate(str(library))
    if chosen:
        assert (provider.probe(), provider.instruction_set()) == (None, chosen)
    else:
        assert "has no cblas_sgemm" in provider.probe()
