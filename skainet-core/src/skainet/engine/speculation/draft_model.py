"""The drafter that runs a smaller model with the same vocabulary."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from skainet.engine.generation import Generation
from skainet.engine.job import Job
from skainet.engine.speculation.drafter import Draft, Forecast
from skainet.runtime.caches.manager import CacheManager
from skainet.runtime.caches.prefixes import PrefixKey, common_length
from skainet.runtime.caches.sequences import CachedSequence
from skainet.runtime.program import Program, Segment

_ACCEPTANCE_PRIOR = 0.7
_LEARNING_RATE = 0.08  # the acceptance follows about a dozen of the latest tokens
_FORGETTING = 0.005  # for each step in which the draft model is not used


@dataclass(slots=True)
class _DraftSequence:
    """A job's tokens in the draft model's caches, and after them the latest guesses."""

    cached: CachedSequence
    n_confirmed: int


class DraftModel:
    """A `Drafter` whose caches must be able to roll back.

    It draws with each job's own random numbers, so that it guesses a sampled token about as well
    as the two models agree.
    """

    def __init__(self, program: Program, caches: CacheManager, n_vocab: int) -> None:
        self._program, self._caches = program, caches
        self._limits = program.lowered.limits
        self._n_own_vocab = program.results["logits"].shape[1]
        self._n_vocab = n_vocab
        self._sequences: dict[Job, _DraftSequence] = {}
        self._acceptance = _ACCEPTANCE_PRIOR
        self._was_used = False
        self.step_seconds = 0.0

    def forecast(self) -> Forecast:
        if not self._was_used:  # decay, so that a model measured as poor or slow is tried again
            self._acceptance += (_ACCEPTANCE_PRIOR - self._acceptance) * _FORGETTING
            self.step_seconds *= 0.998
        self._was_used = False
        return Forecast(self._acceptance, self.step_seconds)

    def propose(self, jobs: Sequence[Generation], depth: int) -> dict[Generation, Draft]:
        """Guess up to `depth` tokens for each job. One that is far ahead gets a prefill instead."""
        self._was_used = True
        drafts: dict[Generation, list[int]] = {job: [] for job in jobs}
        pending = {job: self._unseen_tokens(job) for job in jobs}
        for _ in range(depth):
            guesses = self._step(pending, drafts)
            for job, token in guesses.items():
                drafts[job].append(token)
            pending = {j: [t] for j, t in guesses.items() if len(drafts[j]) < j.longest_draft}
        chances = [self._acceptance ** (n + 1) for n in range(depth)]
        return {job: Draft(tokens, chances[: len(tokens)]) for job, tokens in drafts.items()}

    def observe(self, n_drafted: int, n_accepted: int) -> None:
        for index in range(min(n_accepted + 1, n_drafted)):
            self._acceptance += ((index < n_accepted) - self._acceptance) * _LEARNING_RATE

    def release(self, job: Job) -> None:
        if sequence := self._sequences.pop(job, None):
            self._caches.release(sequence.cached)

    def clear_cache(self) -> None:
        self._caches.clear()

    def _unseen_tokens(self, job: Generation) -> Sequence[int]:
        """Roll back the wrong guesses, and return the tokens that follow what is left."""
        most = len(job.tokens) - 1
        if job not in self._sequences:
            match = self._caches.find(job, most)
            cached = self._caches.open(PrefixKey(job.key.salt), match)  # it sees ids alone
            self._sequences[job] = _DraftSequence(cached, match.length)
        sequence = self._sequences[job]
        cached, start = sequence.cached, sequence.n_confirmed
        n_right = common_length(cached.tokens[start:], job.tokens[start : len(cached)])
        sequence.n_confirmed = min(start + n_right, most)
        cached.truncate(sequence.n_confirmed)
        cached.slide()
        unseen = job.tokens[len(cached) : len(cached) + self._limits.rows]
        return [min(token, self._n_own_vocab - 1) for token in unseen]  # it may lack the last ids

    def _step(
        self, pending: dict[Generation, Sequence[int]], drafts: dict[Generation, list[int]]
    ) -> dict[Generation, int]:
        segments = self._plan(pending)
        started = time.perf_counter()
        if not (segments and self._program.run(list(segments.values()))):
            return {}
        if all(len(segment.tokens) <= 2 for segment in segments.values()):
            seconds = time.perf_counter() - started
            self.step_seconds += (seconds - self.step_seconds) * (0.2 if self.step_seconds else 1)
        for job, segment in segments.items():
            sequence = self._sequences[job]
            sequence.cached.tokens.extend(segment.tokens)
            sequence.n_confirmed = min(len(sequence.cached), len(job.tokens))
        asking = [job for job, segment in segments.items() if segment.n_outputs]
        guesses = {job: self._choose(job, row, len(drafts[job])) for row, job in enumerate(asking)}
        return {job: token for job, token in guesses.items() if token < self._n_vocab}

    def _plan(self, pending: dict[Generation, Sequence[int]]) -> dict[Generation, Segment]:
        segments, room = {}, self._limits.rows
        for job, tokens in pending.items():
            cached, chunk = self._sequences[job].cached, tokens[:room]
            end = len(cached) + len(chunk)
            if chunk and end <= self._limits.context and self._caches.reserve(cached, len(chunk)):
                segments[job] = cached.segment(chunk, int(end >= len(job.tokens)), job.temperature)
                room -= len(chunk)
        return segments

    def _choose(self, job: Generation, row: int, n_drafted: int) -> int:
        results = self._program.results
        if self._n_own_vocab != self._n_vocab or not math.isfinite(results["totals"][row, 0]):
            return int(results["top_ids"][row, 0])  # the job's sampler cannot read this row
        return job.sampler.choose(results, row, len(job.tokens) - job.n_prompt + n_drafted)
