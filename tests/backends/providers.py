"""Every provider that can run here, with what it does to activations."""

import ctypes.util
import functools
import importlib.util
import sys

import needs
import skainet
from skainet.tensors import encodings
from skainet.testing import Rounding


@functools.cache
def cblas_library():
    """None for Apple's own; elsewhere OpenBLAS stands behind the same binding."""
    if sys.platform == "darwin":
        return None
    return ctypes.util.find_library("openblas") or needs.missing("OpenBLAS")


def native_builds():
    if importlib.util.find_spec("skainet_backend_native") is None:
        return []
    return importlib.import_module("skainet_backend_native").usable_builds()


def _probed(provider):
    assert provider.probe() is None
    return provider


@functools.cache
def provider_and_rounding(name):
    if name == "accelerate":
        module = needs.module("skainet_backend_accelerate")
        return _probed(module.AccelerateProvider(cblas_library())), Rounding()
    if build := name.partition("native-")[2]:
        provider = _probed(needs.module("skainet_backend_native").NativeProvider(build))
        return provider, Rounding(int8=True, bfloat16=build == "avx512-bf16")
    return skainet.registry().find(name), Rounding()


NATIVE = [f"native-{build}" for build in native_builds()]
NAMES = ["scalar", "numpy", "accelerate", *NATIVE]
NATIVE_ENCODINGS = [encoding.name for encoding in encodings()]
