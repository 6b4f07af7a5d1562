"""Ways to make a plan fit, each with what it saves."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from skainet.runtime.plan import MemoryPlan, Suggestion
from skainet.tensors import PackedTensor, encoding_named

SHORTEST_CONTEXT = 256
_SMALLER_ENCODINGS = ("Q8_0", "Q4_0")

Resize = Callable[[int, int], int]
"""From a context and cache_tokens, the plan's total."""
_Change = tuple[str, dict[str, Any], int]


def longest_context(too_long: int, can_fit: Callable[[int], bool]) -> int:
    """The longest power of two below `too_long` that fits, or else the shortest of any use."""
    context = too_long
    while context > SHORTEST_CONTEXT:
        context = 1 << (context - 1).bit_length() - 1
        if can_fit(context):
            break
    return context


def _smaller_caches(plan: MemoryPlan, total_at: Resize) -> Iterator[_Change]:
    if plan.cache_tokens > plan.context:
        saving = plan.total_bytes - total_at(plan.context, plan.context)
        yield f"a cache of {plan.context} tokens", {"cache_tokens": plan.context}, saving
    context = longest_context(plan.context, lambda n: total_at(n, n) <= plan.budget_bytes)
    if context < plan.context:
        saving = plan.total_bytes - total_at(context, context)
        yield f"a context of {context}", {"context": context, "cache_tokens": context}, saving


def _smaller_weights(matrices: list[PackedTensor]) -> Iterator[_Change]:
    """Only where most bytes shrink: encoding a few tensors of a 4-bit file again is poor advice."""
    present = sum(tensor.nbytes for tensor in matrices)
    for encoding in map(encoding_named, _SMALLER_ENCODINGS):
        smaller = sum(
            tensor.nbytes
            if tensor.shape[-1] % encoding.block_size
            else tensor.n_rows * encoding.row_bytes(tensor.shape[-1])
            for tensor in matrices
        )
        if smaller < 0.8 * present:
            yield f"quantizing to {encoding}", {"quantize": encoding.name}, present - smaller


def suggest(
    plan: MemoryPlan, total_at: Resize, weights: Iterable[PackedTensor]
) -> tuple[Suggestion, ...]:
    """For a plan that does not fit. Changes that are enough alone come first, mildest first."""
    changes = list(_smaller_caches(plan, total_at))
    if plan.draft_bytes:
        changes.insert(0, ("leaving out the draft model", {"draft": None}, plan.draft_bytes))
    changes += _smaller_weights([tensor for tensor in weights if len(tensor.shape) > 1])
    excess = plan.total_bytes - plan.budget_bytes
    found = [Suggestion(*change, fits=change[2] >= excess) for change in changes if change[2] > 0]
    return tuple(sorted(found, key=lambda suggestion: not suggestion.fits))
