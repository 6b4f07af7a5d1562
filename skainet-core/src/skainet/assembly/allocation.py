"""Gives a prepared model its memory: weights brought in, caches, and a compiled program."""

import logging
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from skainet.assembly.preparation import Prepared
from skainet.backends import bind
from skainet.errors import InsufficientMemoryError
from skainet.formats.holes import refuse_holes
from skainet.graph import CacheSpec
from skainet.runtime import ledger, numa, weights
from skainet.runtime.counts import megabytes
from skainet.runtime.memory import commit
from skainet.runtime.plan import MemoryPlan
from skainet.runtime.program import Program
from skainet.runtime.tracing.trace import phase

_log = logging.getLogger(__name__)

Allocated = tuple[Program, dict[CacheSpec, NDArray[Any]]]
"""A program and its caches."""


def allocate(prepared: Prepared) -> Allocated:
    """Take the planned memory and compile. The GIL is free while pages are brought in."""
    promise, plan = _promise_memory(prepared)
    try:
        with numa.interleaved():
            program, caches = _allocate_and_compile(prepared, _resident(prepared, plan))
    except BaseException:
        promise.release()
        raise
    promise.allocated(() if prepared.committed else (program.slab, *caches.values()))
    program.when_closed(promise.release)
    return program, caches


def _promise_memory(prepared: Prepared) -> tuple[ledger.Promise, MemoryPlan]:
    """Enter the model in the ledger if it can still load: another may have loaded meanwhile."""
    with ledger.lock:
        budget = ledger.present_budget()
        if (plan := budget.applied_to(prepared.bare_plan, prepared.checkpoint.path)).can_load:
            return ledger.Promise(prepared.checkpoint.path, plan), plan
    raise _does_not_fit(prepared.checkpoint.name, replace(prepared, budget=budget).plan)


def _resident(prepared: Prepared, plan: MemoryPlan) -> weights.Resident:
    """Which weights to bring in. If they do not all fit, the last would only evict the first."""
    if plan.fits:
        return "all" if prepared.committed else "read whole"
    _log.warning(
        "%s needs %s of memory, but %s is available, so its weights will be read from disk as they "
        "are used. A mixture of experts may run well that way; other models will be very slow.",
        prepared.checkpoint.name,
        megabytes(plan.total_bytes),
        megabytes(plan.budget_bytes),
    )
    return "none"


def _allocate_and_compile(prepared: Prepared, resident: weights.Resident) -> Allocated:
    lowered, checkpoint, trace = prepared.lowered, prepared.checkpoint, prepared.trace
    if prepared.context > (trained := prepared.description.trained_context):
        _log.warning(
            "%s was trained on %d tokens; its text will be poor beyond that length.",
            checkpoint.name,
            trained,
        )
    graph = lowered.graph
    bind(graph, prepared.options.get("backend"))  # warns of slow providers, as `plan` must not
    with phase(trace, "weights"):
        weights.bring_in(lowered, checkpoint, resident, trace)
        refuse_holes(checkpoint, graph.tensors)  # by now its probes seldom wait for a disk
    with phase(trace, "caches"):
        caches = prepared.cache_layout.allocate()
    with phase(trace, "compile"):
        program = Program(lowered, caches, trace)
        weights.drop_copied_pages(lowered, checkpoint, resident)
        if prepared.committed:
            commit(program.slab)
    return program, caches


def _does_not_fit(name: str, plan: MemoryPlan) -> InsufficientMemoryError:
    helpful = [suggestion for suggestion in plan.suggestions if suggestion.fits]
    hint = helpful[0] if helpful else "use a smaller model, or see `skainet plan`"
    available = f"{megabytes(plan.budget_bytes)} is available"
    if plan.promised_bytes:
        available += f" beside the {megabytes(plan.promised_bytes)} kept for other loaded models"
        hint = f"close one or load it with a smaller context, or else {hint}"
    return InsufficientMemoryError(
        f"{name} needs {megabytes(plan.total_bytes)} with a context of {plan.context}, of which "
        f"{megabytes(plan.unpageable_bytes)} cannot be paged, but {available}; {hint}."
    )
