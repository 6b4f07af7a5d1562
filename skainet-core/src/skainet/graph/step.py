"""The input of a step: a ragged batch of rows, in arrays that are allocated once."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from skainet.graph.caches import PAGE_TOKENS, CacheSpec, KVCache
from skainet.graph.nodes import Domain


@dataclass(frozen=True)
class Limits:
    """The most that one step can hold, which sizes every buffer."""

    context: int
    rows: int = 512
    outputs: int = 64
    sequences: int = 64

    def rows_of(self, domain: Domain) -> int:
        return {"tokens": self.rows, "outputs": self.outputs, "scratch": 1}[domain]


class Rows:
    """The rows of one domain. A sequence's rows are adjacent, at consecutive positions.

    They start as one sequence from position 0, which is valid at any `count`.
    """

    def __init__(self, capacity: int) -> None:
        self.count = 0
        self.tokens = np.zeros(capacity, np.int32)
        self.positions = np.arange(capacity, dtype=np.int32)
        self.sequences = np.zeros(capacity, np.int32)
        """For each row, an index into the step's page tables and state slots."""


class Step:
    """Prefill, decode, many sequences and a check of drafted tokens differ only in these arrays."""

    def __init__(self, limits: Limits, caches: Iterable[CacheSpec] = ()) -> None:
        self.tokens = Rows(limits.rows)
        self.outputs = Rows(limits.outputs)
        self.selected = np.zeros(limits.outputs, np.int32)
        """For each output row, the token row that it repeats."""
        self.temperatures = np.zeros(limits.outputs, np.float32)
        windows = {cache.window for cache in caches if isinstance(cache, KVCache)}
        table_shape = (limits.sequences, -(-limits.context // PAGE_TOKENS))
        self.page_tables = {window: np.zeros(table_shape, np.int32) for window in windows}
        """For each pool, (sequence, position // PAGE_TOKENS) -> page. Entries of pages that no
        row of the step reads or writes are arbitrary."""
        self.state_slots = np.zeros(limits.sequences, np.int32)
        self.cancelled = np.zeros(1, np.int32)
        """Any thread sets this to 1 to make the step return early."""

    def rows(self, domain: Domain) -> Rows:
        return self.outputs if domain == "outputs" else self.tokens
