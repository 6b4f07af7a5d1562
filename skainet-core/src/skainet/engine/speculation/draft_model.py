"""The predictor that runs a smaller model with the same vocabulary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Work
from skainet.graph.shortlist import Shortlist
from skainet.runtime.caches.manager import CacheManager, Match
from skainet.runtime.caches.prefixes import PrefixKey, common_length
from skainet.runtime.caches.sequences import CachedSequence
from skainet.runtime.program import Program, Segment

_TAIL = 64
"""Of a longer unread prompt, only this many last tokens are read until the rest is asked for."""


@dataclass(slots=True)
class _DraftSequence:
    """A job's tokens from `offset` on in the draft model's caches, and then the latest guesses."""

    cached: CachedSequence
    offset: int
    n_confirmed: int
    """How many of the job's tokens need no more reading, with the skipped ones."""

    @property
    def end(self) -> int:
        return self.offset + len(self.cached)


class DraftModel:
    """The `Predictor` for a model of `n_vocab` tokens, with caches of its own."""

    def __init__(self, program: Program, caches: CacheManager, n_vocab: int) -> None:
        self._program, self._caches = program, caches
        self._limits = program.lowered.limits
        self._last_token = n_vocab - 1
        self._sequences: dict[Job, _DraftSequence] = {}
        self.results = program.results
        self.shortlist = Shortlist.of(program.lowered.graph)

    def follow(self, step: Sequence[Work]) -> None:
        """Do nothing: it needs the jobs' tokens alone."""

    def backlog(self, job: Generation) -> int:
        return len(job.tokens) - self._sequence_of(job).n_confirmed

    def n_skipped(self, job: Generation) -> int:
        return self._sequence_of(job).offset if len(job.tokens) < self._limits.context else 0

    def read_skipped(self, job: Generation) -> None:
        self._caches.discard(self._sequences.pop(job).cached)
        self._open(job, len(job.tokens))

    def start(self, jobs: Sequence[Generation]) -> Sequence[Generation]:
        return self._step({job: self._unseen_tokens(job) for job in jobs})

    def extend(self, guesses: Mapping[Generation, int]) -> Sequence[Generation]:
        return self._step({job: [token] for job, token in guesses.items()})

    def release(self, job: Job) -> None:
        if sequence := self._sequences.pop(job, None):
            self._caches.release(sequence.cached)

    def clear_cache(self) -> None:
        self._caches.clear()

    def _sequence_of(self, job: Generation) -> _DraftSequence:
        if job not in self._sequences:
            self._open(job, _TAIL)
        return self._sequences[job]

    def _open(self, job: Generation, most_unread: int) -> None:
        """Go on from a cached prefix, or skip to the job's tail if that leaves too much to read."""
        match, offset = self._caches.find(job, len(job.tokens) - 1), 0
        if len(job.tokens) - match.length > most_unread:
            match, offset = Match(), len(job.tokens) - most_unread
        cached = self._caches.open(PrefixKey(job.key.salt), match)  # it sees ids alone
        self._sequences[job] = _DraftSequence(cached, offset, offset + match.length)

    def _unseen_tokens(self, job: Generation) -> Sequence[int]:
        """Roll back the wrong guesses, and return the tokens that follow what is left."""
        sequence = self._sequence_of(job)
        cached, offset, start = sequence.cached, sequence.offset, sequence.n_confirmed
        n_right = common_length(cached.tokens[start - offset :], job.tokens[start : sequence.end])
        sequence.n_confirmed = min(start + n_right, len(job.tokens) - 1)
        cached.truncate(sequence.n_confirmed - offset)
        cached.slide()
        unseen = job.tokens[sequence.end : sequence.end + self._limits.rows]
        return [min(token, self._last_token) for token in unseen]  # it may lack the last ids

    def _step(self, pending: Mapping[Generation, Sequence[int]]) -> list[Generation]:
        segments = self._plan(pending)
        if not (segments and self._program.run(list(segments.values()))):
            return []
        for job, segment in segments.items():
            sequence = self._sequences[job]
            sequence.cached.advance(segment)
            sequence.n_confirmed = min(sequence.end, len(job.tokens))
        return [job for job, segment in segments.items() if segment.n_outputs]

    def _plan(self, pending: Mapping[Generation, Sequence[int]]) -> dict[Generation, Segment]:
        segments, room = {}, self._limits.rows
        for job, tokens in islice(pending.items(), self._limits.sequences):
            sequence, chunk = self._sequences[job], tokens[:room]
            cached, end = sequence.cached, sequence.end + len(chunk)
            n_tentative = max(0, end - len(job.tokens) + 1)  # the job's last token, and the guesses
            fits = len(cached) + len(chunk) <= self._limits.context
            can_roll_back = n_tentative <= self._caches.max_rollback
            if chunk and fits and can_roll_back and self._caches.reserve(cached, len(chunk)):
                segments[job] = cached.segment(chunk, min(1, n_tentative), 0.0, n_tentative)
                room -= len(chunk)
        return segments
