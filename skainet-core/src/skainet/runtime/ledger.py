"""The memory that the models of this process were promised, and the system still counts as free.

That is their mapped weights, which the system could evict, and the pages of their caches and slabs
that no step has touched yet.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from skainet.runtime.memory import available_bytes, untouched_bytes
from skainet.runtime.plan import INTERPRETER_BYTES, MemoryPlan

lock = threading.Lock()
"""Held from measuring the budget to making a promise, so that no room is promised twice."""
_promises: set["Promise"] = set()


class Promise:
    """One model's entry in the ledger, from now until `release`."""

    def __init__(self, path: Path, plan: MemoryPlan) -> None:
        self.path, self.mapped_bytes = path, plan.mapped_weight_bytes
        self._unallocated = plan.copied_weight_bytes + plan.cache_bytes + plan.slab_bytes
        self._blocks: tuple[NDArray[Any], ...] = ()
        _promises.add(self)

    def allocated(self, lazy_blocks: Iterable[NDArray[Any]]) -> None:
        """Note that the model has its memory, all resident but for these blocks."""
        self._blocks, self._unallocated = tuple(lazy_blocks), 0

    def untouched_bytes(self) -> int:
        return self._unallocated + sum(map(untouched_bytes, self._blocks))

    def release(self) -> None:
        """Give the memory back. It takes no lock, as the garbage collector may call it."""
        _promises.discard(self)
        self._blocks = ()


@dataclass(frozen=True)
class Budget:
    """The memory that a further model may use: what is free, less what was promised."""

    free_bytes: int
    untouched_bytes: int = 0
    mapped_bytes: Mapping[Path, int] = field(default_factory=dict)

    def applied_to(self, plan: MemoryPlan, path: Path) -> MemoryPlan:
        """The plan of the model at `path` with this budget. Models of one file share its pages."""
        shared = min(plan.mapped_weight_bytes, self.mapped_bytes.get(path, 0))
        promised = self.untouched_bytes + sum(self.mapped_bytes.values()) - shared
        left = max(0, self.free_bytes - promised)
        can_load = plan.unpageable_bytes <= self.free_bytes - self.untouched_bytes
        return replace(plan, budget_bytes=left, promised_bytes=promised, can_load=can_load)


def present_budget() -> Budget:
    """Measure the system's free memory and the open promises."""
    promises = _promises.copy()
    mapped: dict[Path, int] = {}
    for promise in promises:
        mapped[promise.path] = max(mapped.get(promise.path, 0), promise.mapped_bytes)
    untouched = sum(promise.untouched_bytes() for promise in promises)
    # A plan includes the interpreter, which this process already holds.
    return Budget(available_bytes() + INTERPRETER_BYTES, untouched, mapped)
