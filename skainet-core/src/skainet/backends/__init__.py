"""The provider interface, and how providers are found and chosen. Backends import from here."""

from skainet.backends.binding import Binding, bind
from skainet.backends.discovery import INTERFACE_VERSION, hookimpl
from skainet.backends.matmuls import matmul_functions, tiled_matmuls
from skainet.backends.per_op import Call, Functions, PerOpProvider
from skainet.backends.provider import Kernel, MatmulRunner, Memory, Provider, Run, Runner
from skainet.backends.quantizer import Quantizer, Weighting
from skainet.backends.registry import ProviderStatus, Registry, registry

__all__ = [
    "INTERFACE_VERSION",
    "Binding",
    "Call",
    "Functions",
    "Kernel",
    "MatmulRunner",
    "Memory",
    "PerOpProvider",
    "Provider",
    "ProviderStatus",
    "Quantizer",
    "Registry",
    "Run",
    "Runner",
    "Weighting",
    "bind",
    "hookimpl",
    "matmul_functions",
    "registry",
    "tiled_matmuls",
]
