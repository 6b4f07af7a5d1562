"""A model with its sizes chosen: its bound graphs, its cache layout and its memory plan."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from skainet.architectures import Description, describe
from skainet.assembly.graphs import BoundGraphs
from skainet.assembly.options import LoadOptions
from skainet.backends import bind
from skainet.formats import Checkpoint
from skainet.formats.vocabulary.footprint import bytes_per_token
from skainet.graph import PAGE_TOKENS, Limits
from skainet.graph.shortlist import shortlisted
from skainet.runtime import advice, ledger
from skainet.runtime.caches.layout import CacheLayout, pages_for
from skainet.runtime.lowering import Lowered, lower
from skainet.runtime.plan import INTERPRETER_BYTES, MemoryPlan
from skainet.runtime.tracing.trace import Trace

DEFAULT_CONTEXT_SHARE = 0.9
"""Of the budget, what a context that we choose may fill; the rest is for the user's own work."""
_SEQUENCES_SHARE = 0.5
"""Of what is then left, what further sequences may take; the rest is for other models."""


@dataclass(frozen=True)
class Prepared:
    """A model that is bound and planned. Until `allocate`, it reads no tensor data."""

    checkpoint: Checkpoint
    description: Description
    options: LoadOptions
    """As the user gave them. The fields below are what was chosen."""
    threads: int
    context: int
    cache_tokens: int
    max_sequences: int | None
    """None for as many as memory allows."""
    kv_type: str
    committed: bool
    """Whether all memory is taken at load, as the user has named a context or a cache size."""
    budget: ledger.Budget
    draft_source: "Prepared | None"
    """The draft model as it was opened, before `draft` sizes it."""
    head: Checkpoint | None = None
    """What holds the prediction head of `description`, which may be the model's own checkpoint."""
    is_draft: bool = False
    """Whether it only guesses, so that a shortlist of its output head will do."""
    step_rows: int = Limits.rows
    """The most rows in a step: more than usual if a picture's rows, which see each other, are."""

    @property
    def trace(self) -> Trace | None:
        return self.options.get("trace")

    @cached_property
    def draft(self) -> "Prepared | None":
        """The draft model, sized to follow this one as far as it can. Allocate it separately."""
        if not self.draft_source:
            return None
        context = min(self.context, self.draft_source.description.trained_context)
        return replace(
            self.draft_source,
            context=context,
            cache_tokens=self.cache_tokens,
            max_sequences=self.max_sequences,
            kv_type=self.kv_type,
            committed=self.committed,
            is_draft=self.draft_source.description.task == "generate",
        )

    @cached_property
    def graphs(self) -> BoundGraphs:
        """The graphs that are allocated at load. They share the caches of the first."""
        if self.max_sequences or self.is_draft:  # with many sequences, a draft gains nothing
            return self._least_graphs
        plan = self._least_plan
        spare = plan.budget_bytes * DEFAULT_CONTEXT_SHARE - plan.total_bytes
        layout = self._cache_layout(self.lowered, spare * _SEQUENCES_SHARE)
        return replace(self._least_graphs, cache_layout=layout)

    @cached_property
    def _least_graphs(self) -> BoundGraphs:
        """The graphs before the memory that is left goes to further sequences."""
        lowered = {name: self._lower(name) for name in self.description.graphs}
        layout = self._cache_layout(next(iter(lowered.values())))
        backend = self.options.get("backend")
        beside = [self.head] if self.head and self.head is not self.checkpoint else []
        return BoundGraphs(lowered, [self.checkpoint, *beside], layout, backend, self.trace)

    @property
    def lowered(self) -> Lowered:
        """The graph that reads the user's tokens."""
        return next(iter(self._least_graphs.lowered.values()))

    @property
    def cache_layout(self) -> CacheLayout:
        return self.graphs.cache_layout

    def _lower(self, name: str) -> Lowered:
        graph = self.description.graphs[name](self.context)
        if self.kv_type == "Q8_0":
            graph = graph.with_quantized_caches()
        if self.is_draft:
            graph = shortlisted(graph)
        providers = bind(graph, self.options.get("backend"), report=False)
        limits = self._limits()
        if name == "head":  # it reads one token of each sequence
            limits = replace(limits, rows=limits.sequences, outputs=limits.sequences)
        return lower(graph, providers, limits, self.threads)

    def _limits(self) -> Limits:
        n_sequences = self.max_sequences or Limits.sequences
        usual = Limits(self.context, self.step_rows, max(Limits.outputs, n_sequences), n_sequences)
        if self.description.is_encoder:  # an encoder sees a whole text in one step
            return replace(usual, rows=max(usual.rows, self.context))
        rows = min(usual.rows, pages_for(self.cache_tokens) * PAGE_TOKENS)
        return Limits(self.context, rows, min(usual.outputs, rows), min(usual.sequences, rows))

    def _cache_layout(self, lowered: Lowered, spare_bytes: float = 0) -> CacheLayout:
        graph, limits = lowered.graph, lowered.limits
        if self.description.is_encoder:
            return CacheLayout.for_encoder(graph, limits, committed=self.committed)
        return CacheLayout.for_decoder(
            graph,
            limits,
            self.cache_tokens,
            committed=self.committed,
            n_sequences=self.max_sequences or 1,
            spare_bytes=spare_bytes,
        )

    @cached_property
    def bare_plan(self) -> MemoryPlan:
        """The plan without suggestions, each of which takes a plan of its own."""
        layout = self.cache_layout
        return replace(
            self._least_plan,
            cache_bytes=layout.nbytes,
            max_sequences=layout.sequences,
            on_use_bytes=layout.nbytes - layout.committed_bytes if self.committed else 0,
        )

    @cached_property
    def _least_plan(self) -> MemoryPlan:
        """The plan of `_least_graphs`, with the draft model or the head, against the budget."""
        whole = self._least_graphs
        graphs = replace(whole, lowered={n: g for n, g in whole.lowered.items() if n != "head"})
        draft = self.draft.bare_plan if self.draft else None
        per_token = bytes_per_token(self.checkpoint.path, self.checkpoint.config)
        tokenizer_bytes = self.description.n_vocab * per_token
        plan = MemoryPlan(
            context=self.context,
            cache_tokens=self.cache_tokens,
            kv_type=self.kv_type,
            committed=self.committed,
            mapped_weight_bytes=graphs.mapped_bytes,
            copied_weight_bytes=graphs.copied_bytes,
            cache_bytes=graphs.cache_layout.nbytes,
            slab_bytes=graphs.slab_bytes,
            overhead_bytes=INTERPRETER_BYTES + tokenizer_bytes,
            draft_bytes=draft.model_bytes if draft else whole.nbytes - graphs.nbytes,
            pageable_bytes=whole.mapped_bytes + (draft.pageable_bytes if draft else 0),
        )
        return self.budget.applied_to(plan, self.checkpoint.path)

    def replan(self, **changes: Any) -> MemoryPlan:
        """The plan with other sizes, another kv_type or quantize, or with draft=None."""
        if "quantize" in changes:
            changes["description"] = describe(self.checkpoint, changes.pop("quantize"), self.head)
        if "draft" in changes:
            return self.without_drafter().bare_plan
        return replace(self, **changes).bare_plan

    def without_drafter(self) -> "Prepared":
        """The model with neither a draft model nor a prediction head."""
        description = describe(self.checkpoint, self.options.get("quantize"), None, self.threads)
        return replace(self, description=description, head=None, draft_source=None)

    @cached_property
    def plan(self) -> MemoryPlan:
        """The memory plan, with suggestions if it does not fit."""
        plan = self.bare_plan
        return plan if plan.fits else replace(plan, suggestions=advice.suggest(plan, self.replan))
