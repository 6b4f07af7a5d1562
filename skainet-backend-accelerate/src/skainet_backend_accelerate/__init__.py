"""The `accelerate` provider: matmuls through Apple's Accelerate, or another CBLAS library."""

import os
import sys

from skainet.backends import PerOpProvider, Provider, hookimpl, tiled_matmuls

SKAINET_INTERFACE = 1

# By absolute path: since macOS 11 the file is only in the system's cache, where no search finds it.
_FRAMEWORK = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


class AccelerateProvider(PerOpProvider):
    """`library`, or else SKAINET_CBLAS, names a CBLAS with 32-bit integers to use instead."""

    name = "accelerate"
    priority = 75
    slow = True  # NumPy decodes the weights anew at every step

    def __init__(self, library: str | None = None) -> None:
        self._library = library or os.environ.get("SKAINET_CBLAS") or _FRAMEWORK

    def probe(self) -> str | None:
        if self._library == _FRAMEWORK and sys.platform != "darwin":
            return "it needs macOS, or SKAINET_CBLAS naming another CBLAS library"
        from skainet_backend_accelerate.cblas import Sgemm

        try:
            self._sgemm = Sgemm(self._library)
        except OSError as error:
            return f"its library did not load ({error})"
        self.functions = tiled_matmuls(self._sgemm)
        return None

    def instruction_set(self) -> str:
        return self._sgemm.symbol


@hookimpl
def skainet_providers() -> list[Provider]:
    return [AccelerateProvider()]
