"""Named graphs that are planned and allocated together, each with its own limits and slab."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from skainet.formats import Checkpoint
from skainet.runtime import weights
from skainet.runtime.caches.layout import CacheLayout
from skainet.runtime.lowering import Lowered
from skainet.runtime.tracing.trace import Trace


@dataclass(frozen=True)
class BoundGraphs:
    """Graphs whose ops have their providers. A weight or a cache that they share counts once."""

    lowered: Mapping[str, Lowered]
    checkpoints: Sequence[Checkpoint]
    """The files that hold their weights. The first is the one that messages name."""
    cache_layout: CacheLayout
    backend: str | None
    trace: Trace | None

    @cached_property
    def mapped_bytes(self) -> int:
        return weights.mapped_bytes(self.lowered.values(), self.checkpoints)

    @cached_property
    def copied_bytes(self) -> int:
        return weights.copied_bytes(self.lowered.values())

    @property
    def slab_bytes(self) -> int:
        return sum(each.slab.nbytes for each in self.lowered.values())

    @property
    def nbytes(self) -> int:
        return self.mapped_bytes + self.copied_bytes + self.cache_layout.nbytes + self.slab_bytes
