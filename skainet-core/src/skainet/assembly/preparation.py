"""Opens a model and fits it to memory, from the file's header alone."""

from dataclasses import replace
from typing import Unpack

from skainet.architectures import Description
from skainet.architectures.loading import refuse_unsupported
from skainet.assembly.heads import describe_with_head, warn_unused
from skainet.assembly.options import MAX_TOKENS, LoadOptions, checked_options
from skainet.assembly.prepared import DEFAULT_CONTEXT_SHARE, Prepared
from skainet.assembly.tower_files import rows_seen_together
from skainet.errors import ArgumentError
from skainet.formats import Source, open_checkpoint
from skainet.runtime import advice, ledger
from skainet.runtime.threads import thread_count
from skainet.runtime.tracing.trace import phase

_PAGED_CONTEXT_SHARE = 0.25
"""Of the budget, what a default context may fill if the weights cannot all stay in memory."""


def _context_for(description: Description, context: int | None, cache_tokens: int | None) -> int:
    if context is None:
        return min(description.default_context, cache_tokens or MAX_TOKENS)
    if description.is_encoder and context > description.trained_context:
        raise ArgumentError(
            f"A context of {context} is more than the {description.trained_context} tokens that "
            "this embedding model can take; lower it."
        )
    return context


def _shortened_to_fit(prepared: Prepared) -> Prepared:
    """The model with a shorter context, if its default one would not fit in memory."""
    plan = prepared.bare_plan
    paged = plan.pageable_bytes + plan.overhead_bytes > plan.budget_bytes
    room = plan.budget_bytes * (_PAGED_CONTEXT_SHARE if paged else DEFAULT_CONTEXT_SHARE)
    if (plan.unpageable_bytes if paged else plan.total_bytes) <= room:
        return prepared
    context = advice.shorter_context(prepared.context, prepared.replan, room, paged=paged)
    return replace(prepared, context=context, cache_tokens=context)


def _fitted(prepared: Prepared) -> Prepared:
    """Fit the context to memory, and leave out a head that cannot draft or is in the way."""
    is_asked_for = "draft" in prepared.options
    if prepared.head and not prepared.lowered.batch_invariant:
        if is_asked_for:
            warn_unused("The backend is not batch-invariant.")
        return _fitted(prepared.without_drafter())
    fitted = prepared if prepared.committed else _shortened_to_fit(prepared)
    if prepared.head and not (is_asked_for or fitted.bare_plan.fits):
        return _fitted(prepared.without_drafter())
    return fitted


def prepare(
    source: Source, budget_bytes: int | None = None, /, **given: Unpack[LoadOptions]
) -> Prepared:
    """Check the options of `load`, read the model's header, bind its ops and plan its memory."""
    options = checked_options(given)
    backend, trace, draft = options.get("backend"), options.get("trace"), options.get("draft")
    context, cache_tokens = options.get("context"), options.get("cache_tokens")
    threads = thread_count(options.get("threads"))
    committed = bool(context or cache_tokens)
    with phase(trace, "header"):
        checkpoint = open_checkpoint(source, refuse_unsupported, with_head=draft is None)
        description, head = describe_with_head(checkpoint, options.get("quantize"), draft, threads)
    context = _context_for(description, context, cache_tokens)
    draft_source = None
    if not (head or draft is None or isinstance(draft, bool)):
        draft_source = prepare(draft, backend=backend, threads=threads, trace=trace, draft=False)
    prepared = Prepared(
        checkpoint=checkpoint,
        description=description,
        options=options,
        threads=threads,
        context=context,
        cache_tokens=cache_tokens or context,
        max_sequences=options.get("max_sequences"),
        kv_type=options.get("kv_type") or "F16",
        committed=committed,
        budget=ledger.present_budget() if budget_bytes is None else ledger.Budget(budget_bytes),
        draft_source=draft_source,
        head=head,
    )
    with phase(trace, "plan"):
        if (n_rows := rows_seen_together(prepared)) > prepared.step_rows:
            prepared = replace(prepared, step_rows=n_rows)
        prepared = _fitted(prepared)
        _ = prepared.plan  # cached now, so that its time and its errors belong to this phase
    return prepared
