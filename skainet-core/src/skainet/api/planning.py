"""Will a model fit?"""

from skainet.api.preparation import prepare
from skainet.formats import Source
from skainet.runtime.counts import parse_size
from skainet.runtime.plan import MemoryPlan


def plan(
    source: Source,
    *,
    backend: str | None = None,
    threads: int | None = None,
    context: int | None = None,
    cache_tokens: int | None = None,
    quantize: str | None = None,
    draft: Source | None = None,
    budget: float | str | None = None,
) -> MemoryPlan:
    """The memory that `load` would take with these options. No tensor data is read.

    `budget` is a number of bytes or text such as "1.3G". By default it is what is available now,
    counting the cgroup's limit.
    """
    return prepare(
        source,
        backend=backend,
        threads=threads,
        context=context,
        cache_tokens=cache_tokens,
        quantize=quantize,
        draft=draft,
        budget_bytes=None if budget is None else parse_size(budget),
    ).plan
