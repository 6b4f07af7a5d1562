"""Continuous batching: which rows go into the next step. Policy only; it touches no tensor.

Jobs are served oldest first. A decoding job gets its row in every step, and prompts share the rows
that are left. When the caches are full, the youngest job gives up its sequence and is recomputed.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from skainet.engine.job import Job, Work
from skainet.engine.speculation.policy import Speculator
from skainet.graph import Limits
from skainet.runtime.caches.manager import CacheManager
from skainet.runtime.caches.sequences import CachedSequence, common_length

WORTH_SHARING = 8
"""A step costs about as much as this many rows, so a shorter prefix is not worth waiting for."""
ROWS_BESIDE_A_STREAM = 128
"""Prompts are read in smaller chunks while somebody watches tokens arrive."""


@dataclass(eq=False, slots=True)
class _Seat:
    """A job that is being served. It has no sequence before it starts and while preempted."""

    job: Job
    sequence: CachedSequence | None = None
    snapshots: set[int] = field(default_factory=set)
    """Lengths at which to retain the sequence, where the caches would move past them."""
    awaited: "tuple[_Seat, int] | None" = None
    """Another job that is evaluating a prefix of this one, and the length of that prefix."""

    @property
    def is_decoding(self) -> bool:
        return self.sequence is not None and len(self.job.tokens) == len(self.sequence) + 1

    def is_short_of(self, length: int) -> bool:
        return self.sequence is not None and len(self.sequence) < length


@dataclass(slots=True)
class _Room:
    """What a step has left once each decoding job has its row."""

    rows: int
    outputs: int


def _shareable(giver: Job, taker: Job) -> int:
    return min(common_length(giver.tokens, taker.tokens), taker.wanted_from)


class DecoderScheduler:
    """The `Scheduler` of a model that generates."""

    def __init__(self, limits: Limits, caches: CacheManager, speculator: Speculator) -> None:
        self._limits = limits
        self._n_seats = min(limits.sequences, limits.outputs, limits.rows)
        self._caches = caches
        self._speculator = speculator
        self._waiting: deque[Iterator[Job]] = deque()  # for each call, the jobs without a seat
        self._seats: dict[Job, _Seat] = {}
        self._is_full = False  # no job may start until one leaves

    def add(self, jobs: Sequence[Job]) -> None:
        self._waiting.append(iter(jobs))

    def sweep(self) -> list[Job]:
        leaving = [job for job in self._seats if job.is_done or job.is_backlogged]
        for job in leaving:
            self._retire(self._seats.pop(job))
            self._speculator.release(job)
            self._is_full = False
        return [job for job in leaving if not job.is_done]

    def schedule(self) -> list[Work]:
        self._fill_seats()
        decoding = {job for job, seat in self._seats.items() if seat.is_decoding}
        room = _Room(self._limits.rows - len(decoding), self._limits.outputs - len(decoding))
        if any(job.is_watched for job in decoding):
            room.rows = min(room.rows, ROWS_BESIDE_A_STREAM)
        step = []
        for job, seat in self._seats.items():
            if work := self._decode(seat) if job in decoding else self._prefill(seat, room):
                step.append(work)
        self._add_drafts(step, min(room.rows, room.outputs))
        return step

    def complete(self, step: Sequence[Work], seconds: float) -> None:
        self._speculator.observe(step, seconds)
        for work in step:
            seat = self._seats[work.job]
            assert seat.sequence is not None
            seat.sequence.tokens.extend(work.segment.tokens)
            if work.draft and self._caches.can_roll_back:
                seat.sequence.truncate(min(len(seat.sequence), len(work.job.tokens) - 1))
            if seat.snapshots:
                self._take_snapshots(seat, seat.sequence)
            seat.sequence.slide()

    def abandon(self, step: Sequence[Work]) -> None:
        for work in step:
            sequence = self._seats[work.job].sequence
            if sequence is not None and not self._caches.can_roll_back:
                sequence.truncate(0)

    def forget(self) -> None:
        self._caches.clear()
        self._speculator.forget()

    def _fill_seats(self) -> None:
        """Calls take turns, so that a large batch does not keep a later request waiting."""
        while self._waiting and len(self._seats) < self._n_seats:
            call = self._waiting.popleft()
            if job := next((job for job in call if not job.is_done), None):
                self._seats[job] = _Seat(job)
                self._waiting.append(call)

    def _decode(self, seat: _Seat) -> Work | None:
        if seat.sequence is None or not self._make_room(seat, seat.sequence, 1):
            return None
        job = seat.job
        segment = seat.sequence.segment([job.tokens[-1]], 1, job.temperature)
        return Work(job, segment, 1, is_decode=True)

    def _prefill(self, seat: _Seat, room: _Room) -> Work | None:
        if not (room.rows and room.outputs):
            return None
        if seat.sequence is None:
            self._start(seat, room)
        if (sequence := seat.sequence) is None:
            return None
        job, start = seat.job, len(sequence)
        end = self._chunk_end(seat, start, room)
        if not self._make_room(seat, sequence, end - start):
            return None
        n_outputs = max(0, end - job.wanted_from)
        room.rows -= end - start
        room.outputs -= n_outputs
        segment = sequence.segment(job.tokens[start:end], n_outputs, job.temperature)
        return Work(job, segment, n_outputs)

    def _chunk_end(self, seat: _Seat, start: int, room: _Room) -> int:
        ends = [len(seat.job.tokens), start + room.rows, seat.job.wanted_from + room.outputs]
        if not self._caches.can_roll_back:  # a state can be kept only between two steps
            ends.extend(length for length in seat.snapshots if length > start)
        return min(ends)

    def _start(self, seat: _Seat, room: _Room) -> None:
        """Give a job the longest prefix that there is, unless it should wait for a longer one."""
        if self._is_full or (seat.awaited and seat.awaited[0].is_short_of(seat.awaited[1])):
            return
        job = seat.job
        running = [other.sequence for other in self._seats.values() if other.sequence is not None]
        source, start, common = self._caches.find(job.tokens, job.wanted_from, running)
        if self._wait_for_prefix(seat, start + WORTH_SHARING):
            return
        if not self._caches.keeps_everything:
            seat.snapshots = self._snapshots_for(job, start, common)
        sequence = self._caches.open(source, start)
        n_rows = self._chunk_end(seat, start, room) - start
        if self._caches.reserve(sequence, n_rows, len(job.tokens), source if running else None):
            seat.sequence = sequence
            job.cached_tokens = start if job.cached_tokens is None else job.cached_tokens
        else:
            sequence.truncate(0)
            self._is_full = True

    def _snapshots_for(self, job: Job, start: int, seen_before: int) -> set[int]:
        """Where the history ends, where an earlier prompt parted, and where the next one does."""
        others = [s.job for s in self._seats.values() if s.sequence is None and s.job is not job]
        shortest = start + WORTH_SHARING
        shared = [length for other in others if (length := _shareable(job, other)) >= shortest]
        lengths = {length for length in (seen_before, min(shared, default=0)) if length >= shortest}
        return lengths | {job.snapshot_at} if job.snapshot_at > start else lengths

    def _wait_for_prefix(self, seat: _Seat, shortest: int) -> bool:
        """Whether a running job is about to evaluate `shortest` or more of this job's tokens."""
        leader, length = None, shortest - 1
        for other in self._seats.values():
            if other.sequence is not None and not other.is_decoding:
                common = _shareable(other.job, seat.job)
                if common > length and other.is_short_of(common):
                    leader, length = other, common
        if leader and not self._caches.keeps_everything:
            near = leader.snapshots.intersection(range(length - WORTH_SHARING, length + 1))
            length = max(near, default=length)
            leader.snapshots.add(length)
        seat.awaited = (leader, length) if leader else None
        return leader is not None

    def _make_room(self, seat: _Seat, sequence: CachedSequence, n_rows: int) -> bool:
        """Reserve rows, preempting younger jobs. False if the job itself had to give way."""
        while not self._caches.reserve(sequence, n_rows):
            youngest = next(s for s in reversed(self._seats.values()) if s.sequence is not None)
            self._retire(youngest)
            self._is_full = True
            if youngest is seat:
                return False
        return True

    def _retire(self, seat: _Seat) -> None:
        if seat.sequence is not None:
            if seat.job.error:  # what it left may not be finite
                seat.sequence.truncate(0)
            self._caches.retain(seat.sequence)
            seat.sequence = None

    def _take_snapshots(self, seat: _Seat, sequence: CachedSequence) -> None:
        for length in sorted(length for length in seat.snapshots if length <= len(sequence)):
            seat.snapshots.remove(length)
            is_luxury = self._is_full and length == seat.job.snapshot_at
            if not is_luxury and sequence.reusable(length) == length:
                self._caches.retain(self._caches.open(sequence, length))

    def _add_drafts(self, step: list[Work], spare_rows: int) -> None:
        """Let decoding jobs evaluate the tokens that are sure or likely to come next, too."""
        for work, draft in self._speculator.propose(step, spare_rows):
            sequence = self._seats[work.job].sequence
            if sequence is not None and self._caches.reserve(sequence, 1 + len(draft)):
                work.draft, work.n_results = draft, 1 + len(draft)
                tokens = [work.job.tokens[-1], *draft]
                work.segment = sequence.segment(tokens, len(tokens), work.job.temperature)
