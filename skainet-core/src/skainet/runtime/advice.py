"""Ways to make a plan fit, each with what it saves."""

from collections.abc import Callable, Iterator
from typing import Any

from skainet.runtime.plan import MemoryPlan, Suggestion

SHORTEST_CONTEXT = 256
_SMALLER_ENCODINGS = ("Q8_0", "Q4_0")
_WORTH_QUANTIZING = 0.2
"""The least share of the weights to save: encoding a 4-bit file again costs more than it gains."""

Replan = Callable[..., MemoryPlan]
"""Gives the plan with some options of `load` changed."""


def shorter_context(too_long: int, replan: Replan, room: float, *, paged: bool = False) -> int:
    """The longest power of two below `too_long` that fits `room`, or else the shortest of use.

    If the weights are `paged`, they need not fit.
    """
    context = too_long
    while context > SHORTEST_CONTEXT:
        context = 1 << (context - 1).bit_length() - 1
        plan = replan(context=context, cache_tokens=context)
        if (plan.unpageable_bytes if paged else plan.total_bytes) <= room:
            break
    return context


def _fewer_sequences(plan: MemoryPlan, replan: Replan) -> int:
    """The most sequences that fit, by halving, or else the fewest that save anything."""
    n_sequences, smallest = plan.max_sequences, replan(max_sequences=1).cache_bytes
    while not plan.fits and plan.cache_bytes > smallest:
        n_sequences //= 2
        plan = replan(max_sequences=n_sequences)
    return n_sequences


def _changes(plan: MemoryPlan, replan: Replan) -> Iterator[tuple[str, dict[str, Any]]]:
    """The changes that would shrink a plan, the least harmful first."""
    if plan.draft_bytes:
        yield "leaving out the draft model", {"draft": None}
    if (n_sequences := _fewer_sequences(plan, replan)) < plan.max_sequences:
        yield f"running at most {n_sequences} at once", {"max_sequences": n_sequences}
    if plan.cache_tokens > plan.context:
        yield f"a cache of {plan.context} tokens", {"cache_tokens": plan.context}
    context = shorter_context(plan.context, replan, plan.budget_bytes)
    if context < plan.context:
        yield f"a context of {context}", {"context": context, "cache_tokens": context}
    yield "an 8-bit KV cache", {"kv_type": "Q8_0"}
    for name in _SMALLER_ENCODINGS:
        if replan(quantize=name).weight_bytes < (1 - _WORTH_QUANTIZING) * plan.weight_bytes:
            yield f"quantizing to {name}", {"quantize": name}


def suggest(plan: MemoryPlan, replan: Replan) -> tuple[Suggestion, ...]:
    """Suggest changes to a plan that does not fit, first those that are enough alone."""
    found = []
    for change, options in _changes(plan, replan):
        smaller = replan(**options)
        if (saving := plan.total_bytes - smaller.total_bytes) > 0:
            found.append(Suggestion(change, options, saving, smaller.fits))
    return tuple(sorted(found, key=lambda suggestion: not suggestion.fits))
