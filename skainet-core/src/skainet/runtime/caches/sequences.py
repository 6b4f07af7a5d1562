"""A sequence of tokens that the caches hold."""

from array import array
from collections.abc import Mapping, Sequence

from skainet.runtime.caches.block_tables import BlockTable, PageTable, StateSlot
from skainet.runtime.caches.pools import Pool
from skainet.runtime.caches.prefixes import PrefixKey
from skainet.runtime.program import Segment


class CachedSequence:
    """The tokens that have been evaluated, and the pages and the state that they left."""

    def __init__(
        self, pages: Mapping[int | None, Pool], states: Pool | None, key: PrefixKey
    ) -> None:
        self.tokens = array("i")
        self.n_tentative = 0
        """How many of the last tokens are not yet in the recurrent state, but in its log."""
        self.key = key
        self._pages = [PageTable(pool, window) for window, pool in pages.items()]
        self._state = states and StateSlot(states)
        self.tables: list[BlockTable] = [*self._pages, *([self._state] if self._state else [])]
        self.snapshots: dict[int, bool] = {}
        """The lengths at which a snapshot is still to be taken, and whether each is optional."""
        self.turn_start = 0
        """The length up to the end of the user's latest message, if that is known."""
        self.awaited_length = 0
        """The length of the prefix that other prompts have waited for, as in a batch."""

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def page_tables(self) -> dict[int | None, Sequence[int]]:
        """Its pages in each pool, by window."""
        return {table.window: table.blocks for table in self._pages}

    def reusable(self, wanted: int) -> int:
        """The longest prefix, of at most `wanted` tokens, from which evaluation can go on."""
        position, settled = min(wanted, len(self)), len(self) - self.n_tentative
        return position if all(t.can_resume(position, settled) for t in self.tables) else 0

    def share_from(self, source: "CachedSequence", length: int) -> None:
        """Become the first `length` tokens of `source`, which must be reusable, without a copy."""
        self.tokens = source.tokens[:length]
        self.n_tentative = source._n_tentative_at(length)
        for table, source_table in zip(self.tables, source.tables, strict=True):
            table.share_from(source_table, length)
        self.slide()

    def reserve(self, n_rows: int) -> int:
        """Make the next `n_rows` positions writable and return 0, or return the lack in blocks."""
        start = len(self.tokens)
        growing = []
        for table in self.tables:
            if needed := table.n_needed(start, start + n_rows):
                if needed > table.pool.n_free:
                    return needed - table.pool.n_free
                growing.append(table)
        for table in growing:
            table.reserve(start, start + n_rows)
        return 0

    def segment(
        self, tokens: Sequence[int], n_outputs: int, temperature: float, n_tentative: int = 0
    ) -> Segment:
        """The part of a step that evaluates `tokens` next. They must have been reserved.

        Afterwards the last `n_tentative` tokens can be taken back. They may include tentative
        ones of earlier steps, and number at most `CacheManager.max_rollback`.
        """
        segment = Segment(tokens, len(self), n_outputs, self.page_tables, temperature=temperature)
        if self._state:
            segment.state_slot, segment.n_replayed = self._state.blocks[0], self.n_tentative
            segment.n_tentative = min(n_tentative, self.n_tentative + len(tokens))
        return segment

    def advance(self, segment: Segment) -> None:
        """Append the tokens of a segment that has been run."""
        self.tokens.extend(segment.tokens)
        self.n_tentative = segment.n_tentative

    def truncate(self, length: int) -> None:
        """Go back to a reusable `length`, or to 0, and release whatever lies beyond it."""
        self.n_tentative = self._n_tentative_at(length)
        del self.tokens[length:]
        for table in self.tables:
            table.truncate(length)

    def slide(self) -> None:
        """Release the pages behind each window. The tokens so far can then not be rolled back."""
        for table in self._pages:
            table.slide(len(self.tokens))

    def _n_tentative_at(self, length: int) -> int:
        return max(0, self.n_tentative - max(0, len(self.tokens) - length))
