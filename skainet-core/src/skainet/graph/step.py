"""The input of a step: a ragged batch of rows, in arrays that are allocated once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from skainet.graph.caches import PAGE_TOKENS, CacheSpec, KVCache
from skainet.graph.inputs import IDS, IndexInput
from skainet.graph.nodes import Domain
from skainet.tensors import Ints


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

    def __init__(self, capacity: int, inputs: Sequence[IndexInput] = ()) -> None:
        self.count = 0
        self.table = np.zeros((3 + sum(each.width for each in inputs), capacity), np.int32)
        """Every array below is a view of this, so that rows are selected in one call."""
        self.sequences: Ints = self.table[0]
        """For each row, an index into the step's page tables and state slots."""
        self.tokens: Ints = self.table[1]
        self.positions: Ints = self.table[2]
        """Each row's place in its sequence's caches."""
        self.inputs: dict[str, Ints] = {IDS.name: self.table[1:2]}
        """The graph's integer inputs, each as (width, row)."""
        # Inputs with the same default lie together, so that one assignment fills them.
        zeros_start = self._place(inputs, "position", 3)
        ends_start = self._place(inputs, "zero", zeros_start)
        end = self._place(inputs, "segment_end", ends_start)
        self._all_positions = self.table[2:zeros_start]
        self._zeros = self.table[zeros_start:ends_start]
        self._segment_ends = self.table[ends_start:end]
        self._all_positions[:] = np.arange(capacity)

    def _place(self, inputs: Sequence[IndexInput], default: str, line: int) -> int:
        """Give the inputs with this default the table's lines from `line` on; return the next."""
        for each in inputs:
            if each.default == default:
                if each.name in self.inputs:
                    raise ValueError(f"a graph has two different inputs named {each.name!r}")
                self.inputs[each.name] = self.table[line : line + each.width]
                line += each.width
        return line

    def fill(self, tokens: list[int], positions: list[int], sequences: list[int]) -> None:
        """Set the rows, and give every input its default."""
        self.count = count = len(tokens)
        self.sequences[:count] = sequences
        self.tokens[:count] = tokens
        self._all_positions[:, :count] = positions
        self._zeros.fill(0)
        if len(self._segment_ends):
            ends = dict(zip(sequences, positions, strict=True))
            self._segment_ends[:, :count] = [ends[sequence] for sequence in sequences]


class Step:
    """The arrays that describe a step, be it prefill, decode or a check of drafted tokens."""

    def __init__(
        self, limits: Limits, caches: Iterable[CacheSpec] = (), inputs: Sequence[IndexInput] = ()
    ) -> None:
        self.tokens = Rows(limits.rows, inputs)
        self.outputs = Rows(limits.outputs, inputs)
        self.selected = np.zeros(limits.outputs, np.int32)
        """For each output row, the token row that it repeats."""
        self.temperatures = np.zeros(limits.outputs, np.float32)
        windows = {cache.window for cache in caches if isinstance(cache, KVCache)}
        table_shape = (limits.sequences, -(-limits.context // PAGE_TOKENS))
        self.page_tables = {window: np.zeros(table_shape, np.int32) for window in windows}
        """For each pool, (sequence, position // PAGE_TOKENS) -> page. Entries of pages that no
        row of the step reads or writes are arbitrary."""
        self.state_slots = np.zeros(limits.sequences, np.int32)
        self.n_replayed = np.zeros(limits.sequences, np.int32)
        """For each sequence, how many positions before its first row are in its states' logs."""
        self.n_tentative = np.zeros(limits.sequences, np.int32)
        """For each sequence, how many of its last positions the step leaves in those logs."""
        self.cancelled = np.zeros(1, np.int32)
        """Any thread sets this to 1 to make the step return early."""

    def select(self, wanted: list[int]) -> None:
        """Make the output rows copies of these token rows."""
        self.outputs.count = len(wanted)
        self.selected[: len(wanted)] = wanted
        self.tokens.table.take(self.selected, 1, self.outputs.table, "clip")  # quicker than a part

    def rows(self, domain: Domain) -> Rows:
        return self.outputs if domain == "outputs" else self.tokens
