"""Gives each op to the best provider that takes it, and says so when that one is slow."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from skainet.backends.provider import Provider
from skainet.backends.registry import registry
from skainet.errors import BackendError, SlowBackendWarning
from skainet.graph import Graph, ops

_OFF = ("", "0", "false", "no", "off")


@dataclass(frozen=True)
class Binding:
    """Who runs one op. `tensor` and `encoding` are those of its main weight, if it has any."""

    op: str
    tensor: str | None
    encoding: str | None
    provider: str

    @classmethod
    def of(cls, op: ops.Op, provider: Provider) -> "Binding":
        for tensor in op.tensors:
            return cls(op.kind, tensor.name, tensor.encoding.name, provider.name)
        return cls(op.kind, None, None, provider.name)


def _first_taker(op: ops.Op, chain: Sequence[Provider]) -> Provider:
    for provider in chain:
        if provider.takes(op):
            return provider
    weight = "".join(f" on {tensor.name} ({tensor.encoding})" for tensor in op.tensors[:1])
    raise BackendError(
        f"No installed backend takes the op {op.kind}{weight}; install skainet-backend-scalar, "
        "which takes every op, from its folder in the SKaiNET repository."
    )


def _report_slow(graph: Graph, providers: Sequence[Provider], asked_for: str | None) -> None:
    slow = [
        (node.op.tensors[0].encoding.name, provider.name)
        for node, provider in zip(graph.nodes, providers, strict=True)
        if provider.slow and isinstance(node.op, ops.Matmul | ops.ExpertMatmul)
    ]
    is_strict = os.environ.get("SKAINET_STRICT", "").strip().lower() not in _OFF
    if not is_strict:
        slow = [(encoding, name) for encoding, name in slow if name != asked_for]
    if not slow:
        return
    kinds, names = (", ".join(sorted(set(column))) for column in zip(*slow, strict=True))
    if registry().why_not("native"):
        cure = registry().cure()
    elif asked_for not in (None, "native"):
        cure = f"leave the backend unnamed instead of asking for {asked_for!r}"
    else:
        cure = "use a file whose encodings `skainet backends` lists for 'native'"
    message = f"Matmuls on {kinds} fall to the slow backend {names!r}; {cure}."
    if is_strict:
        raise BackendError(f"SKAINET_STRICT is set. {message}")
    warnings.warn(message, SlowBackendWarning, stacklevel=2)


def bind(graph: Graph, backend: str | None = None, *, report: bool = True) -> list[Provider]:
    """The provider of each node, falling through from `backend`, SKAINET_BACKEND or the best.

    With `report`, matmuls that fall to a slow provider give one warning, or under
    SKAINET_STRICT an error.
    """
    backend = backend or os.environ.get("SKAINET_BACKEND", "").strip() or None
    chain = registry().chain(backend)
    providers = [_first_taker(node.op, chain) for node in graph.nodes]
    if report:
        _report_slow(graph, providers, backend)
    return providers
