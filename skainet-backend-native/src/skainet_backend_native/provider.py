"""The provider. Its library is imported on use, so that a missing one is a reason, not a crash."""

import os
from collections.abc import Sequence

from skainet.backends import Kernel, Memory, Provider, Quantizer, Run, Runner
from skainet.graph import ops


def usable_builds() -> list[str]:
    """The builds of the kernels that this CPU and OS can run, fastest first."""
    from skainet_backend_native._native import builds

    return [name for name, is_usable in builds().items() if is_usable]


class NativeProvider(Provider):
    """Runs the fastest usable build, or the one that `isa` or else SKAINET_ISA names.

    A name is a build's, such as "avx2-fma", or a family's, such as "avx2".
    """

    name = "native"
    priority = 100
    batch_invariant = True

    def __init__(self, isa: str | None = None) -> None:
        self._isa = isa
        self._chosen: str | None = None

    def probe(self) -> str | None:
        try:
            usable = usable_builds()
        except ImportError as error:
            return (
                f"its compiled library did not load ({error}); reinstall skainet-backend-native "
                "from its folder in the SKaiNET repository"
            )
        wanted = (self._isa or os.environ.get("SKAINET_ISA", "")).strip().lower()
        matches = (name for name in usable if wanted in ("", name, name.partition("-")[0]))
        self._chosen = next(matches, None)
        if self._chosen is None:
            return f"SKAINET_ISA is {wanted!r}, but this machine runs only {', '.join(usable)}"
        return None

    def instruction_set(self) -> str:
        if self._chosen is None and (reason := self.probe()):
            raise RuntimeError(reason)
        return str(self._chosen)

    def builds(self) -> dict[str, str | None]:
        from skainet_backend_native._native import builds

        reason = "this CPU or its operating system does not support its instructions"
        return {name: None if is_usable else reason for name, is_usable in builds().items()}

    def with_build(self, name: str) -> Provider:
        return NativeProvider(name)

    def compiler(self) -> str:
        from skainet_backend_native._native import COMPILER

        return COMPILER

    def takes(self, op: ops.Op) -> bool:
        from skainet_backend_native.lowering import can_lower

        return can_lower(op)

    def lower(self, run: Run) -> Sequence[Kernel]:
        from skainet_backend_native.lowering import lower

        return lower(run, self.instruction_set())

    def quantizer(self, threads: int) -> Quantizer:
        from skainet_backend_native.quantizer import NativeQuantizer

        return NativeQuantizer(self.instruction_set(), threads)

    def compile(self, run: Run, kernels: Sequence[Kernel], memory: Memory) -> Runner:
        from skainet_backend_native.codebooks import load_codebook
        from skainet_backend_native.runner import NativeRunner

        for name in {tensor.encoding.name for node in run.nodes for tensor in node.op.tensors[:1]}:
            load_codebook(name)
        return NativeRunner(self.instruction_set(), run.threads, kernels, memory)
