"""Finds a prompt's longest stored prefix, and reads it into the caches."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from skainet.graph import PAGE_TOKENS
from skainet.runtime.caches.block_tables import BlockTable
from skainet.runtime.caches.prefixes import PrefixKey
from skainet.runtime.store.folder import EntryFolder
from skainet.runtime.store.names import EntryNames

_BYTES_PER_READER = 8 << 20  # fewer are read before another thread would be of use


class StoredPrefixes:
    """What the store has of one prompt. `tables` are those of the sequence to be restored."""

    def __init__(
        self, folder: EntryFolder, names: EntryNames, tables: Sequence[BlockTable], threads: int
    ) -> None:
        self._folder, self._names, self._tables, self._threads = folder, names, tables, threads
        self._unreadable: set[str] = set()  # on a read-only disk they cannot be deleted

    def paged_length(self, start: int, most: int) -> int | None:
        """How far, from `start` on, whole pages of full attention are stored. None without such."""
        for number, table in enumerate(self._tables):
            if table.keeps_every_position:
                length = start // PAGE_TOKENS * PAGE_TOKENS
                while length + PAGE_TOKENS <= most and self._has(number, length + PAGE_TOKENS):
                    length += PAGE_TOKENS
                return length
        return None

    def longest(self, key: PrefixKey, start: int, most: int) -> int:
        """The longest length from which evaluation can resume, or else `start`, which is cached."""
        if (paged := self.paged_length(start, most)) is not None:
            most = min(most, paged + PAGE_TOKENS - 1)
        lengths = range(most, start, -1)
        return next((n for n in lengths if self._can_resume(n) and key.round_down(n) == n), start)

    def read(self, length: int, start: int) -> bool:
        """Fill the tables' blocks, but for the whole pages of full attention before `start`."""
        blocks = [
            (self._names.name(number, table.end_of(index, length)), table.pool, table.blocks[index])
            for number, table in enumerate(self._tables)
            for index in table.needed_at(length)
            if not table.keeps_every_position or index >= start // PAGE_TOKENS
        ]
        nbytes = sum(pool.block_bytes for _, pool, _ in blocks)
        n_readers = min(self._threads, 1 + nbytes // _BYTES_PER_READER)

        def read_share(reader: int) -> list[str]:
            share = blocks[reader::n_readers]
            return [n for n, pool, i in share if not self._folder.read_into(n, pool.parts(i))]

        with ThreadPoolExecutor(n_readers, "skainet-reader") as readers:
            others = readers.map(read_share, range(1, n_readers))
            failed = set(read_share(0)).union(*others)
        self._unreadable |= failed
        return not failed

    def _can_resume(self, length: int) -> bool:
        """Whether the blocks are there, given that the whole pages of full attention are."""
        for number, table in enumerate(self._tables):
            indices = table.needed_at(length)
            for index in reversed(indices[-1:] if table.keeps_every_position else indices):
                if not self._has(number, table.end_of(index, length)):
                    return False
        return True

    def _has(self, table: int, end: int) -> bool:
        name = self._names.name(table, end)
        return name not in self._unreadable and name in self._folder
