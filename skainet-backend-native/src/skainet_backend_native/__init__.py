"""The `native` provider: every op as a C++ SIMD kernel, and one call for each step."""

from skainet.backends import Provider, hookimpl
from skainet_backend_native.provider import NativeProvider, usable_builds

__all__ = ["NativeProvider", "usable_builds"]

SKAINET_INTERFACE = 1


@hookimpl
def skainet_providers() -> list[Provider]:
    return [NativeProvider()]
