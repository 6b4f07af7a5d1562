"""The cache manager of a model that has a prefix store."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from skainet.graph import PAGE_TOKENS, CacheSpec
from skainet.runtime.caches.manager import CacheManager, Match
from skainet.runtime.caches.prefixes import KeyedTokens, PrefixKey
from skainet.runtime.caches.sequences import CachedSequence
from skainet.runtime.program import Segment
from skainet.runtime.store.folder import EntryFolder
from skainet.runtime.store.names import EntryNames
from skainet.runtime.store.restoring import StoredPrefixes
from skainet.runtime.store.saving import SequenceSaver, snapshots_between
from skainet.runtime.store.writer import BlockWriter


class PrefixStore:
    """One model's use of a folder. It outlives a cache manager, which a fault or a fork ends."""

    def __init__(
        self, folder: EntryFolder, digest: bytes, threads: int, is_stale: Callable[[], bool]
    ) -> None:
        """`digest` identifies the model, until `is_stale` says that its files have changed."""
        self.folder, self.digest, self.threads, self._is_stale = folder, digest, threads, is_stale
        self._writer: BlockWriter | None = None

    def new_writer(self) -> BlockWriter:
        """Replace the writer, as the last one's blocks are about to be used for other tokens."""
        if self._writer:
            self._writer.unpin_all()
        self._writer = BlockWriter(self.folder, self._is_stale)
        return self._writer

    def close(self) -> None:
        """Wait until everything is written."""
        if self._writer:
            self._writer.close()


class StoringCacheManager(CacheManager):
    """Saves sequences as they are evaluated, and restores prefixes that memory lacks."""

    def __init__(
        self,
        arrays: Mapping[CacheSpec, NDArray[Any]],
        retained_bytes: int,
        least_units: Mapping[CacheSpec, int],
        store: PrefixStore,
    ) -> None:
        super().__init__(arrays, retained_bytes, least_units)
        self._store, self._writer = store, store.new_writer()
        self._savers: dict[CachedSequence, SequenceSaver] = {}

    # Restoring

    def find(self, prompt: KeyedTokens, most: int) -> Match:
        """Restore the longest stored prefix as a retained one, if it beats those in memory."""
        match = super().find(prompt, most)
        sequence = CachedSequence(self._pages, self._states, prompt.key)
        names = EntryNames(self._store.digest, prompt)
        stored = StoredPrefixes(self._store.folder, names, sequence.tables, self._store.threads)
        while (length := stored.longest(prompt.key, match.length, most)) > match.length:
            sequence.tokens = prompt.tokens[:length]
            has_room = self._allocate(sequence, match)
            if is_restored := has_room and stored.read(length, match.length):
                self._retained.add(sequence)
            else:
                sequence.truncate(0)
            match = super().find(prompt, most)  # making room may have evicted the last one
            if is_restored or not has_room:
                break
        parting = prompt.key.round_down(stored.paged_length(match.length, most) or 0)
        return match._replace(seen_before=max(match.seen_before, parting))

    def _allocate(self, sequence: CachedSequence, match: Match) -> bool:
        """Give a sequence blocks for its tokens: the match's whole pages, and otherwise new ones.

        False if the open sequences leave no room.
        """
        if match.source is not None:  # first, as making room in any pool may evict the source
            for table, source_table in zip(sequence.tables, match.source.tables, strict=True):
                if table.keeps_every_position:
                    table.share_from(source_table, match.length // PAGE_TOKENS * PAGE_TOKENS)
        for number, table in enumerate(sequence.tables):
            needed = len(table.needed_at(len(sequence))) - len(table.blocks)
            held = set(table.held).union(*(other.tables[number].held for other in self._open))
            if needed > table.pool.n_blocks - len(held):
                return False
            self._writer.unpin_written()
            while (lacking := needed - table.pool.n_free) > 0:
                if not (self._retained.evict(lacking, match.source) or self._writer.unpin_all()):
                    return False
            table.allocate_for(len(sequence))
        return True

    # Saving

    def open(self, key: PrefixKey, match: Match) -> CachedSequence:
        sequence = super().open(key, match)
        names = EntryNames(self._store.digest, sequence)
        self._savers[sequence] = SequenceSaver(sequence, names, self._writer)
        return sequence

    def keep_history(self, sequence: CachedSequence, length: int, *, starts_turn: bool) -> None:
        super().keep_history(sequence, length, starts_turn=starts_turn)
        saver = self._savers[sequence]
        wanted = snapshots_between(len(sequence), length) if self._uses_snapshots else {length}
        for end in map(sequence.key.round_down, wanted):
            if end > len(sequence) and end not in sequence.snapshots:
                sequence.snapshots[end] = True
                saver.own_snapshots.add(end)
        if self._uses_snapshots:  # so that the snapshot that it starts from counts as used
            saver.save_prefix(len(sequence))

    def commit(
        self, sequence: CachedSequence, segment: Segment, most: int, *, is_crowded: bool
    ) -> None:
        super().commit(sequence, segment, most, is_crowded=is_crowded)
        self._savers[sequence].save_pages()

    def _take_snapshots(self, sequence: CachedSequence, is_crowded: bool) -> None:
        saver = self._savers[sequence]
        for length in sorted(n for n in sequence.snapshots if n <= len(sequence)):
            saver.save_prefix(length)
            if length in saver.own_snapshots and sequence.snapshots[length]:
                del sequence.snapshots[length]
        super()._take_snapshots(sequence, is_crowded)

    def release(self, sequence: CachedSequence) -> None:
        self._savers.pop(sequence).save_prefix(len(sequence))
        super().release(sequence)

    # Room

    def reserve(
        self, sequence: CachedSequence, n_rows: int, last_resort: CachedSequence | None = None
    ) -> bool:
        self._writer.unpin_written()
        if super().reserve(sequence, n_rows, last_resort):
            return True
        return self._writer.unpin_all() and super().reserve(sequence, n_rows, last_resort)

    def clear(self) -> None:
        """Drop every retained prefix. The store keeps its own."""
        self._writer.unpin_written()
        super().clear()
