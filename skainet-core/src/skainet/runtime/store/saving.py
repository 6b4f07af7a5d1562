"""Which blocks of a running sequence go to the store, and when."""

import time

from skainet.graph import PAGE_TOKENS
from skainet.runtime.caches.sequences import CachedSequence
from skainet.runtime.store.names import EntryNames
from skainet.runtime.store.writer import BlockWrite, BlockWriter

_SNAPSHOT_GAP = 2 * PAGE_TOKENS
"""A stored snapshot costs a step and a whole state, so it must save reading this many tokens."""
_NS_PER_PAGE = 100
"""Each page counts as older than the one before, so that eviction takes a prefix from its end."""


def snapshots_between(start: int, end: int) -> set[int]:
    """Where to store a window or a state while a prompt is read from `start` to `end`.

    Nobody knows yet where a later prompt will part from this one. At distances that double from
    either end, it reuses at least half of what it shares, and nearly all if only the ends differ.
    """
    distances = [PAGE_TOKENS << n for n in range((end // PAGE_TOKENS).bit_length())]
    lengths = {*distances, *(end - distance for distance in distances)}
    return {length for length in lengths if start + _SNAPSHOT_GAP <= length < end}


class SequenceSaver:
    """Saves one sequence as it grows, each whole page once."""

    def __init__(self, sequence: CachedSequence, names: EntryNames, writer: BlockWriter) -> None:
        self._sequence, self._names, self._writer = sequence, names, writer
        self._used_ns = time.time_ns()
        self._n_saved = 0  # the whole pages of full attention
        self.own_snapshots: set[int] = set()
        """The lengths among the sequence's snapshots that only the store wants."""

    def save_pages(self) -> None:
        """Save the pages of full attention that have been filled."""
        if (n_pages := len(self._sequence) // PAGE_TOKENS) > self._n_saved:
            self._save(n_pages * PAGE_TOKENS, is_resumable=False)

    def save_prefix(self, length: int) -> None:
        """Save all that it takes to resume after `length` tokens, if the sequence still has it.

        Tentative tokens are left out, as a recurrent state does not include them.
        """
        length = min(length, len(self._sequence) - self._sequence.n_tentative)
        if length >= PAGE_TOKENS and self._sequence.reusable(length) == length:
            self._save(length, is_resumable=True)

    def _save(self, length: int, *, is_resumable: bool) -> None:
        writes = []
        for number, table in enumerate(self._sequence.tables):
            indices = table.needed_at(length)
            if table.keeps_every_position:
                indices = indices[min(self._n_saved, length // PAGE_TOKENS) :]
            elif not is_resumable:
                continue
            for index in indices:
                end = table.end_of(index, length)
                # A window's pages are of use only together, so they have the age of its end.
                depth = (end if table.keeps_every_position else length) // PAGE_TOKENS
                name, used_ns = self._names.name(number, end), self._used_ns - depth * _NS_PER_PAGE
                writes.append(BlockWrite(name, used_ns, table.pool, table.blocks[index]))
        if not writes or self._writer.submit(writes):
            self._n_saved = max(self._n_saved, length // PAGE_TOKENS)
