"""Gives a prepared model its memory: weights brought in, caches, and a compiled program."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from skainet.assembly.graphs import BoundGraphs
from skainet.assembly.prepared import Prepared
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
_TEXT_GRAPHS = ("decoder", "encoder")

Caches = dict[CacheSpec, NDArray[Any]]


class Allocated(NamedTuple):
    """A program and its caches."""

    program: Program
    caches: Caches


def allocate(prepared: Prepared) -> Allocated:
    """Allocate a model that has one graph."""
    programs, caches = allocate_model(prepared)
    (program,) = programs.values()
    return Allocated(program, caches)


def allocate_model(prepared: Prepared) -> tuple[dict[str, Program], Caches]:
    """Take the planned memory, and compile a program for each of the model's graphs."""
    checkpoint = prepared.checkpoint
    if prepared.context > (trained := prepared.description.trained_context):
        _log.warning(
            "%s was trained on %d tokens; its text will be poor beyond that length.",
            checkpoint.name,
            trained,
        )

    def refusal(budget: ledger.Budget) -> InsufficientMemoryError:
        return _does_not_fit(checkpoint.name, replace(prepared, budget=budget).plan)

    return allocate_graphs(prepared.graphs, prepared.bare_plan, checkpoint.path, refusal)


def allocate_graphs(
    graphs: BoundGraphs,
    plan: MemoryPlan,
    key: Path,
    refusal: Callable[[ledger.Budget], InsufficientMemoryError],
) -> tuple[dict[str, Program], Caches]:
    """Take the memory of a plan and compile. The GIL is free while pages are brought in.

    In the ledger, plans with the same `key` share their mapped weights. The memory is given back
    when the first program is closed.
    """
    with ledger.lock:  # another model may have loaded since the plan was made
        budget = ledger.present_budget()
        plan = budget.applied_to(plan, key)
        promise = ledger.Promise(key, plan) if plan.can_load else None
    if not promise:
        raise refusal(budget)
    try:
        with numa.interleaved():
            programs, caches = _allocate_and_compile(graphs, plan)
    except BaseException:
        promise.release()
        raise
    slabs = (program.slab for program in programs.values())
    is_resident = plan.committed and not plan.on_use_bytes
    promise.allocated(() if is_resident else (*slabs, *caches.values()))
    next(iter(programs.values())).when_closed(promise.release)
    return programs, caches


def _resident(name: str, plan: MemoryPlan) -> weights.Resident:
    """Which weights to bring in. If they do not all fit, the last would only evict the first."""
    if plan.fits:
        return "all" if plan.committed else "read whole"
    _log.warning(
        "%s needs %s of memory, but %s is available, so its weights will be read from disk as they "
        "are used. A mixture of experts may run well that way; other models will be very slow.",
        name,
        megabytes(plan.total_bytes),
        megabytes(plan.budget_bytes),
    )
    return "none"


def _allocate_and_compile(
    graphs: BoundGraphs, plan: MemoryPlan
) -> tuple[dict[str, Program], Caches]:
    lowered, checkpoints, trace = graphs.lowered.values(), graphs.checkpoints, graphs.trace
    resident = _resident(checkpoints[0].name, plan)
    for each in lowered:
        bind(each.graph, graphs.backend)  # warns of slow providers, as `plan` must not
    with phase(trace, "weights"):
        weights.bring_in(lowered, checkpoints, resident, trace)
        tensors = [tensor for each in lowered for tensor in each.graph.tensors]
        for checkpoint in checkpoints:  # by now its probes seldom wait for a disk
            refuse_holes(checkpoint, (each for each in tensors if each.name in checkpoint.tensors))
    with phase(trace, "caches"):
        caches = graphs.cache_layout.allocate(for_pools="decoder" in graphs.lowered)
    with phase(trace, "compile"):
        programs = {
            name: Program(each, caches, trace, None if name in _TEXT_GRAPHS else name)
            for name, each in graphs.lowered.items()
        }
        weights.drop_copied_pages(lowered, checkpoints, resident)
        if plan.committed:
            for program in programs.values():
                commit(program.slab)
    return programs, caches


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
