"""Gives each op to the best provider that takes it, and says so when that one is slow."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from skainet.backends.provider import Provider
from skainet.backends.registry import registry
from skainet.errors import BackendError, SlowBackendWarning
from skainet.graph import Graph, ops
from skainet.hardware import macos

_OFF = ("", "0", "false", "no", "off")
_UNDER_ROSETTA = (
    "This Python is built for Intel CPUs, so every kernel is slowly emulated by Rosetta; install "
    "a Python for Apple silicon."
)


@dataclass(frozen=True)
class Binding:
    """The provider of an op. `tensor` and `encoding` are those of its main weight, if any."""

    op: str
    tensor: str | None
    encoding: str | None
    provider: str

    @classmethod
    def of(cls, op: ops.Op, provider: Provider) -> "Binding":
        for tensor in op.tensors:
            return cls(op.kind, tensor.name, tensor.encoding.name, provider.name)
        return cls(op.kind, None, None, provider.name)


def _provider_for(op: ops.Op, chain: Sequence[Provider]) -> Provider:
    for provider in chain:
        if provider.takes(op):
            return provider
    weight = "".join(f" on {tensor.name} ({tensor.encoding})" for tensor in op.tensors[:1])
    raise BackendError(
        f"No installed backend takes the op {op.kind}{weight}; install skainet-backend-scalar, "
        "which takes every op, from its folder in the SKaiNET repository."
    )


def _in_words(slow_ops: Sequence[ops.Op]) -> str:
    """Name ops for a message, such as "The ops attention, norm and matmuls on Q4_0"."""
    matmuls = {op for op in slow_ops if isinstance(op, ops.Matmul | ops.ExpertMatmul)}
    kinds = ", ".join(sorted({op.kind for op in slow_ops if op not in matmuls}))
    encodings = ", ".join(sorted({op.tensors[0].encoding.name for op in matmuls}))
    if not kinds:
        return f"Matmuls on {encodings}"
    return f"The ops {kinds}" + (f" and matmuls on {encodings}" if encodings else "")


def _hint(slow_ops: Sequence[ops.Op], asked_for: str | None) -> str:
    if registry().why_not("native"):
        return registry().native_hint()
    if asked_for and asked_for.partition(":")[0] != "native":
        return f"leave the backend unnamed instead of asking for {asked_for!r}"
    if any(isinstance(op, ops.Matmul | ops.ExpertMatmul | ops.Embed) for op in slow_ops):
        return "use a file whose encodings `skainet backends` lists for 'native'"
    return "'native' has no kernel for them in this model's sizes"


def _report_slow(graph: Graph, providers: Sequence[Provider], asked_for: str | None) -> None:
    """Warn of the ops on slow providers, unless the user asked for a slow one by name."""
    slow = {
        node.op: provider.name
        for node, provider in zip(graph.nodes, providers, strict=True)
        if provider.slow
    }
    is_strict = os.environ.get("SKAINET_STRICT", "").strip().lower() not in _OFF
    if not slow or (asked_for and registry().chain(asked_for)[0].slow and not is_strict):
        return
    names = " and ".join(map(repr, sorted(set(slow.values()))))
    hint = _hint(list(slow), asked_for)
    message = f"{_in_words(list(slow))} fall to the slow backend {names}; {hint}."
    if is_strict:
        raise BackendError(f"SKAINET_STRICT is set. {message}")
    warnings.warn(message, SlowBackendWarning, stacklevel=2)


def bind(graph: Graph, backend: str | None = None, *, report: bool = True) -> list[Provider]:
    """The provider of each node, falling through from `backend`, SKAINET_BACKEND or the best.

    With `report`, ops that fall to a slow provider give one warning, or under
    SKAINET_STRICT an error.
    """
    backend = backend or os.environ.get("SKAINET_BACKEND", "").strip() or None
    chain = registry().chain(backend)
    providers = [_provider_for(node.op, chain) for node in graph.nodes]
    if report:
        _report_slow(graph, providers, backend)
        if macos.is_translated():
            warnings.warn(_UNDER_ROSETTA, SlowBackendWarning, stacklevel=1)
    return providers
