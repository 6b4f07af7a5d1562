"""The scheduler's view of the caches: prefixes, room and rollback, whatever their kind.

Full attention can resume from any prefix of a sequence. A sliding window and a recurrent state
move on, so for them the manager takes snapshots at the lengths that later prompts will want.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from skainet.graph import MAX_ROLLBACK, CacheSpec, KVCache
from skainet.runtime.caches.pools import Pool
from skainet.runtime.caches.prefixes import KeyedTokens, PrefixKey, shared_length, start_alike
from skainet.runtime.caches.retention import RetainedPrefixes
from skainet.runtime.caches.sequences import CachedSequence
from skainet.runtime.program import Segment

WORTH_SHARING = 8
"""A step costs about as much as this many rows, so fewer are not worth a snapshot or a wait."""


class Match(NamedTuple):
    """What the caches have of a prompt: the first `length` tokens of `source`."""

    source: CachedSequence | None = None
    length: int = 0
    seen_before: int = 0
    """The longest prefix that was seen before, even if a window or a state has moved past it."""


class CacheManager:
    """The pools of one model, and the sequences in them. For one thread at a time."""

    def __init__(
        self,
        arrays: Mapping[CacheSpec, NDArray[Any]],
        retained_bytes: int,
        least_units: Mapping[CacheSpec, int] | None = None,
    ) -> None:
        """Pool the arrays. Beyond its `least_units`, a cache serves only several open sequences."""

        def pool(specs: Sequence[CacheSpec]) -> Pool:
            return Pool([arrays[spec] for spec in specs], (least_units or {}).get(specs[0]))

        paged: dict[int | None, list[CacheSpec]] = {}
        states: list[CacheSpec] = []
        for spec in arrays:
            if isinstance(spec, KVCache):
                paged.setdefault(spec.window, []).append(spec)
            else:
                states.append(spec)
        self._pages = {window: pool(specs) for window, specs in paged.items()}
        self._states = pool(states) if states else None
        self.max_rollback = MAX_ROLLBACK if states else sys.maxsize
        """The most tokens of a sequence that can be tentative, to be taken back after a step."""
        self.can_fork = not states
        """Whether `fork` is cheap: it copies a page, where a state would be copied whole."""
        self._uses_snapshots = bool(states) or any(paged)
        self._retained = RetainedPrefixes(retained_bytes, uses_snapshots=self._uses_snapshots)
        self._open: list[CachedSequence] = []

    # Prefixes

    def find(self, prompt: KeyedTokens, most: int) -> Match:
        """The retained or open sequence that covers most of a prompt's first `most` tokens."""
        source, best, longest = None, 0, 0
        for sequence in (*self._retained, *self._open):
            if best == most or not start_alike(prompt.tokens, sequence.tokens, best + 1):
                continue
            shared = shared_length(prompt, sequence, most)
            longest = max(longest, shared)
            if shared > best and (reusable := sequence.reusable(shared)) > best:
                source, best = sequence, reusable
        return Match(source, best, longest)

    def open(self, key: PrefixKey, match: Match) -> CachedSequence:
        """Start a sequence from the prefix that was found. `release` or `discard` ends it."""
        sequence = CachedSequence(self._pages, self._states, key)
        if match.source is not None:
            sequence.share_from(match.source, match.length)
            self._retained.note_reuse(match.source, sequence)
        self._open.append(sequence)
        for table in sequence.tables:
            table.pool.widen_for(len(self._open))
        self.keep_shared(sequence, [match.seen_before])
        return sequence

    def keep_shared(self, sequence: CachedSequence, lengths: Iterable[int]) -> None:
        """Plan a snapshot at the shortest worthwhile prefix that other prompts share."""
        if self._uses_snapshots:
            shortest = len(sequence) + WORTH_SHARING
            if length := min((n for n in lengths if n >= shortest), default=0):
                sequence.snapshots[length] = False

    def keep_for_follower(self, sequence: CachedSequence, length: int) -> int:
        """Plan a snapshot near `length`, for a prompt that waits for it. Return its length."""
        if self._uses_snapshots:
            near = (n for n in sequence.snapshots if length - WORTH_SHARING <= n <= length)
            length = max(near, default=length)
            sequence.snapshots[length], sequence.awaited_length = False, length
        return length

    def keep_history(self, sequence: CachedSequence, length: int, *, starts_turn: bool) -> None:
        """Plan an optional snapshot of what a conversation's next prompt will begin with."""
        length = sequence.key.round_down(length)
        if self._uses_snapshots and length > len(sequence):
            sequence.snapshots.setdefault(length, True)
            sequence.turn_start = length if starts_turn else 0

    def release(self, sequence: CachedSequence) -> None:
        """Close a sequence, and retain it for later prompts."""
        self._open.remove(sequence)
        sequence.truncate(len(sequence))
        if sequence.tokens:
            self._retained.add(sequence)

    def discard(self, sequence: CachedSequence) -> None:
        """Close a sequence, and keep nothing of it."""
        sequence.truncate(0)
        self.release(sequence)

    def clear(self) -> None:
        """Drop every retained prefix."""
        self._retained.clear()

    # Room

    def can_fit(
        self, sequence: CachedSequence, n_rows: int, n_later: int, beside: Iterable[CachedSequence]
    ) -> bool:
        """Whether a step of `n_rows` and then `n_later` tokens would fit, were all else evicted
        but the sequences `beside`."""
        start, staying = len(sequence), [sequence, *beside]
        for index, table in enumerate(sequence.tables):
            end = start + n_rows + (n_later if table.keeps_every_position else 0)
            if (needed := table.n_needed(start, end)) > table.pool.n_free:
                held = set().union(*(other.tables[index].held for other in staying))
                if needed > table.pool.n_blocks - len(held):
                    return False
        return True

    def reserve(
        self, sequence: CachedSequence, n_rows: int, last_resort: CachedSequence | None = None
    ) -> bool:
        """Make the next rows writable, evicting retained prefixes. False if that is not enough."""
        while lacking := sequence.reserve(n_rows):
            if not self._retained.evict(lacking, last_resort):
                return False
        return True

    # Steps

    def chunk_end(self, sequence: CachedSequence, end: int) -> int:
        """Where the next step must stop, at `end` or before: a state is copied between steps."""
        return min([end, *sequence.snapshots]) if self._states else end

    def commit(
        self, sequence: CachedSequence, segment: Segment, most: int, *, is_crowded: bool
    ) -> None:
        """Append a step's tokens, and roll back to `most` where a draft was rejected.

        In a crowded cache, optional snapshots are not taken.
        """
        sequence.advance(segment)
        if len(sequence.tokens) > most:
            sequence.truncate(max(most, segment.start + 1))  # its first token is never a guess
        if sequence.snapshots:
            self._take_snapshots(sequence, is_crowded)
        sequence.slide()

    def fork(self, sequence: CachedSequence, n_rows: int) -> CachedSequence | None:
        """Copy a sequence for one step, with its next rows writable. None if there is no room.

        `drop_fork` must follow before the sequence itself is changed.
        """
        fork = CachedSequence(self._pages, self._states, sequence.key)
        fork.share_from(sequence, len(sequence))
        if self.reserve(fork, n_rows):
            return fork
        fork.truncate(0)
        return None

    def drop_fork(self, fork: CachedSequence, original: CachedSequence | None = None) -> None:
        """Free a fork. Given its `original`, that first takes what the fork's rows wrote."""
        if original is not None:
            for target, source in zip(original.tables, fork.tables, strict=True):
                target.blocks, source.blocks = source.blocks, target.blocks
        fork.truncate(0)

    def abort(self, sequence: CachedSequence) -> None:
        """Undo a step that was broken off. A state that it has half written is lost."""
        sequence.truncate(0 if self._states else len(sequence))

    def _take_snapshots(self, sequence: CachedSequence, is_crowded: bool) -> None:
        for length in sorted(n for n in sequence.snapshots if n <= len(sequence)):
            is_optional = sequence.snapshots.pop(length)
            if not (is_optional and is_crowded) and sequence.reusable(length) == length:
                snapshot = CachedSequence(self._pages, self._states, sequence.key)
                snapshot.share_from(sequence, length)
                snapshot.turn_start = sequence.turn_start
                snapshot.awaited_length = sequence.awaited_length
                self._retained.add(snapshot)
