"""Whether a model fits beside those that are loaded, in free memory and under --max-memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import skainet
from skainet_cli.server.models.listing import Entry
from skainet_cli.terminal import size


@dataclass(frozen=True)
class MemoryLimit:
    """Plans models against the value of --max-memory, if there is one."""

    max_memory: str | None

    def load_options(self, entry: Entry, others: Sequence[skainet.Model]) -> Mapping[str, Any]:
        """The entry's options, with fewer sequences than usual if the limit requires that."""
        if not self.max_memory or "max_sequences" in entry.options:
            return entry.options
        plan = partial(skainet.plan, entry.path, **entry.options)
        left = max(1, plan(budget=self.max_memory).budget_bytes - _held_bytes(others))
        if (n_sequences := plan(budget=left).max_sequences) >= plan().max_sequences:
            return entry.options
        return {**entry.options, "max_sequences": n_sequences}

    def fits(self, entry: Entry, others: Sequence[skainet.Model]) -> bool:
        """Whether a model fits beside the others. It raises if dropping them would not help."""
        plan = partial(skainet.plan, entry.path, **self.load_options(entry, others))
        beside, held = plan(), _held_bytes(others)
        cap = beside.budget_bytes + held
        if self.max_memory:
            limit = plan(budget=self.max_memory).budget_bytes
            cap = min(cap, limit)
            if beside.total_bytes > limit:
                raise skainet.InsufficientMemoryError(
                    f"{entry.name} needs {size(beside.total_bytes)}, which is more than "
                    "--max-memory; raise that, or lower --context."
                )
        if not others:
            return True  # or else `load` says why not
        alone = plan(budget=cap)
        if not alone.can_load:
            raise skainet.InsufficientMemoryError(
                f"{entry.name} needs {size(alone.unpageable_bytes)}, but even alone it would have "
                f"{size(cap)}; see `skainet plan`."
            )
        # `load` shortens a default context to fit, which should not cost most of it.
        return beside.total_bytes + held <= cap and 2 * beside.context >= alone.context


def _held_bytes(models: Sequence[skainet.Model]) -> int:
    return sum(model.plan.model_bytes for model in models)
