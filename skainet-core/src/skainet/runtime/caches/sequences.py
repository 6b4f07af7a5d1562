"""A run of tokens that the caches hold."""

from array import array
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from skainet.runtime.caches.block_tables import Holding, PageTable, StateSlot
from skainet.runtime.caches.pools import Pool
from skainet.runtime.program import Segment

Tokens: TypeAlias = "array[int]"


def common_length(a: Tokens, b: Tokens) -> int:
    """How many tokens two runs have in common at their starts."""
    n = min(len(a), len(b))
    if not n or a[0] != b[0]:
        return 0
    differs = np.frombuffer(a, np.intc, n) != np.frombuffer(b, np.intc, n)
    return int(differs.argmax()) or n


class CachedSequence:
    """The tokens that have been evaluated, and the pages and the state that they left."""

    def __init__(self, pages: Mapping[int | None, Pool], states: Pool | None) -> None:
        self.tokens = array("i")
        self._tables = [PageTable(pool, window) for window, pool in pages.items()]
        self._state = states and StateSlot(states)
        self.holdings: list[Holding] = [*self._tables, *([self._state] if self._state else [])]

    def __len__(self) -> int:
        return len(self.tokens)

    def reusable(self, wanted: int) -> int:
        """The longest prefix, of at most `wanted` tokens, from which evaluation can go on."""
        length = len(self.tokens)
        position = min(wanted, length)
        return position if all(h.can_resume(position, length) for h in self.holdings) else 0

    def share_from(self, other: "CachedSequence", length: int) -> None:
        """Become the first `length` tokens of `other`, which must be reusable, without a copy."""
        self.tokens = other.tokens[:length]
        for mine, theirs in zip(self.holdings, other.holdings, strict=True):
            mine.share_from(theirs, length)
        self.slide()

    def reserve(self, n_rows: int, horizon: int) -> int:
        """Make the next `n_rows` positions writable and give 0, or give the lack in units.

        Pages that are never given back are taken up to the position `horizon` at once.
        """
        start = len(self.tokens)
        claims = []
        for holding in self.holdings:
            end = start + n_rows
            if horizon > end and isinstance(holding, PageTable) and not holding.window:
                end = horizon
            if needed := holding.needs(start, end):
                if needed > holding.pool.n_free:
                    return needed - holding.pool.n_free
                claims.append((holding, end))
        for holding, end in claims:
            holding.reserve(start, end)
        return 0

    def segment(self, tokens: Sequence[int], n_outputs: int, temperature: float) -> Segment:
        """The part of a step that evaluates `tokens` next. They must have been reserved."""
        tables = {table.window: table.units for table in self._tables}
        slot = self._state.units[0] if self._state else 0
        return Segment(tokens, len(self.tokens), n_outputs, tables, slot, temperature)

    def truncate(self, length: int) -> None:
        """Go back to a reusable `length`, or to 0, giving back whatever lies beyond it."""
        del self.tokens[length:]
        for holding in self.holdings:
            holding.truncate(length)

    def slide(self) -> None:
        """Give back the pages behind each window. The tokens so far can then not be taken back."""
        for table in self._tables:
            table.slide(len(self.tokens))
