"""A model's vision tower. It is planned when asked for, and allocated for the first picture."""

import hashlib
import threading
from dataclasses import replace
from functools import cached_property

from skainet.architectures.vision.loading import TowerDescription, describe_tower
from skainet.architectures.vision.tower import Vision
from skainet.assembly.allocation import allocate_graphs
from skainet.assembly.graphs import BoundGraphs
from skainet.assembly.prepared import Prepared
from skainet.assembly.tower_files import tower_checkpoint
from skainet.backends import bind
from skainet.engine.picture_queue import RECENT_BYTES
from skainet.engine.tower import TowerRunner
from skainet.errors import (
    InsufficientMemoryError,
    ModelFileError,
    UnsupportedModelError,
    closed_error,
)
from skainet.formats.fingerprint import fingerprint_of
from skainet.graph import Limits
from skainet.graph.inputs import LAST_VISIBLE
from skainet.runtime.caches.layout import CacheLayout
from skainet.runtime.counts import megabytes
from skainet.runtime.ledger import Budget
from skainet.runtime.lowering import lower
from skainet.runtime.plan import MemoryPlan
from skainet.runtime.tracing.trace import phase

_PILLOW_BYTES = 16_000_000
"""An estimate for the library and for a picture as it is scaled."""


def _misfit(vision: Vision, prepared: Prepared) -> str | None:
    """Why a model cannot take a tower's rows, if it cannot."""
    family = prepared.description.family
    if vision.families and family not in vision.families:
        return f"it is for {' or '.join(vision.families)}, not for {family}"
    given, taken = (
        {name: value.width for name, value in values.items()}
        for values in (vision.results, prepared.lowered.graph.inputs)
    )
    if given != taken:
        return f"it gives rows of the widths {given}, and the model takes {taken}"
    is_named = "projector" in prepared.options  # otherwise the first picture finds this out
    if is_named and vision.marker not in prepared.checkpoint.read_vocabulary().tokens:
        return f"the model lacks the token {vision.marker}"
    return None


class PreparedTower:
    """A tower that is bound and planned. Until `runner`, it reads no tensor data."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        with phase(prepared.trace, "tower"):
            self._checkpoint = tower_checkpoint(prepared)
            description = describe_tower(
                self._checkpoint, prepared.options.get("quantize"), prepared.threads
            )
            self.description = self._fitted(description)
            self.graphs = self._bound(self.description)
        self._lock = threading.RLock()  # a finalizer may close it wherever garbage is collected
        self._runner: TowerRunner | None = None
        self._is_closed = False

    def _fitted(self, description: TowerDescription) -> TowerDescription:
        """The tower as this model's decoder takes it. One that does not fit is refused."""
        vision, model = description.vision, self._prepared.checkpoint
        if problem := _misfit(vision, self._prepared):
            raise ModelFileError(
                f"The vision tower in {self._checkpoint.path} does not fit {model.name}: "
                f"{problem}; use the projector that was made with the model."
            )
        if LAST_VISIBLE not in self._prepared.lowered.graph.index_inputs:
            return replace(description, vision=replace(vision, is_bidirectional=False))
        n_tokens = vision.max_patches // description.patches_per_token
        if vision.is_bidirectional and n_tokens > (most := self._prepared.step_rows):
            raise UnsupportedModelError(
                f"{self._checkpoint.path} sets {n_tokens} tokens for a picture, but the model was "
                f"loaded with steps of {most}; if the file is new, load the model again."
            )
        return description

    def _bound(self, description: TowerDescription) -> BoundGraphs:
        prepared, n_patches = self._prepared, description.vision.max_patches
        backend, lowered = prepared.options.get("backend"), {}
        for name, graph in description.graphs.items():
            rows = n_patches if name == "vision" else n_patches // description.patches_per_token
            limits = Limits(rows, rows, outputs=1, sequences=1)
            providers = bind(graph, backend, report=False)
            lowered[name] = lower(graph, providers, limits, prepared.threads, in_pieces=True)
        first = lowered["vision"]
        caches = CacheLayout.for_encoder(first.graph, first.limits, committed=False)
        return BoundGraphs(lowered, [self._checkpoint], caches, backend, prepared.trace)

    @property
    def plan(self) -> MemoryPlan:
        """The model's plan, with the tower's memory. Its verdict stays that for text."""
        plan, overhead = self._prepared.plan, _PILLOW_BYTES + RECENT_BYTES
        picture_bytes = self.graphs.nbytes + overhead
        return replace(
            plan,
            tower_bytes=self.graphs.nbytes,
            picture_bytes=picture_bytes,
            on_use_bytes=plan.on_use_bytes + (picture_bytes if plan.committed else 0),
            pageable_bytes=plan.pageable_bytes + self.graphs.mapped_bytes,
            overhead_bytes=plan.overhead_bytes + overhead,
        )

    @cached_property
    def digest(self) -> bytes:
        """A hash of what decides a picture's rows, for prefixes that outlive the process."""
        options = self._prepared.options
        if "prefix_store" not in options:
            return b""
        from skainet.assembly.storing import content_digests, open_folder

        contents = content_digests(self._checkpoint, open_folder(options))
        settings = self.description.config.value, options.get("quantize")
        parts = fingerprint_of(self._checkpoint), contents, settings
        return hashlib.sha256(repr(parts).encode()).digest()

    def runner(self) -> TowerRunner:
        """The compiled tower. The first call takes its memory."""
        with self._lock:
            if self._is_closed:
                raise closed_error()
            self._runner = self._runner or self._allocate()
            return self._runner

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._runner:
                self._runner.close()
            # Jobs may outlive it, and must not keep the files mapped.
            del self._prepared, self._checkpoint, self.description, self.graphs

    def _allocate(self) -> TowerRunner:
        graphs = self.graphs
        plan = replace(
            self._prepared.bare_plan,
            committed=False,
            mapped_weight_bytes=graphs.mapped_bytes,
            copied_weight_bytes=graphs.copied_bytes,
            cache_bytes=graphs.cache_layout.nbytes,
            slab_bytes=graphs.slab_bytes,
            draft_bytes=0,
            pageable_bytes=graphs.mapped_bytes,
        )

        def refusal(budget: Budget) -> InsufficientMemoryError:
            return InsufficientMemoryError(
                f"The vision tower of {self._prepared.checkpoint.name} needs "
                f"{megabytes(graphs.nbytes)}, which is not available; load the model with a "
                "smaller context."
            )

        # The text model may map the same file, but other pages of it.
        programs, _ = allocate_graphs(graphs, plan, self._checkpoint.path / "tower", refusal)
        return TowerRunner(list(programs.values()), self.description.patches_per_token)
