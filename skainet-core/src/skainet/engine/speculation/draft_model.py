"""Guesses from a smaller model with the same vocabulary."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from skainet.engine.generation import Generation
from skainet.engine.job import Job
from skainet.runtime.caches.manager import CacheManager
from skainet.runtime.caches.sequences import CachedSequence, common_length
from skainet.runtime.program import Program, Segment


@dataclass(slots=True)
class _Shadow:
    """A job's tokens in the draft model's caches, and after them the latest guesses."""

    sequence: CachedSequence
    n_true: int


class DraftModel:
    """Its caches must be able to roll back. It draws with each job's own random numbers, so that
    it guesses a sampled token about as well as the two models agree."""

    def __init__(self, program: Program, caches: CacheManager, n_vocab: int) -> None:
        self._program, self._caches = program, caches
        self._limits = program.lowered.limits
        self._n_own = program.results["logits"].shape[1]
        self._n_vocab = n_vocab
        self._shadows: dict[Job, _Shadow] = {}
        self.step_seconds = 0.0

    def guess(self, jobs: Sequence[Generation], depth: int) -> dict[Generation, list[int]]:
        """Up to `depth` tokens for each job. One that is far ahead gets a prefill instead."""
        drafts: dict[Generation, list[int]] = {job: [] for job in jobs}
        pending = {job: self._unseen_tokens(job) for job in jobs}
        for _ in range(depth):
            guesses = self._step(pending, drafts)
            for job, token in guesses.items():
                drafts[job].append(token)
            pending = {j: [t] for j, t in guesses.items() if len(drafts[j]) < j.longest_draft}
        return drafts

    def release(self, job: Job) -> None:
        if shadow := self._shadows.pop(job, None):
            self._caches.retain(shadow.sequence)

    def forget(self) -> None:
        self._caches.clear()

    def _unseen_tokens(self, job: Generation) -> Sequence[int]:
        """Take back the wrong guesses, and give the tokens that follow what is left."""
        most = len(job.tokens) - 1
        if job not in self._shadows:
            source, length, _ = self._caches.find(job.tokens, most)
            self._shadows[job] = _Shadow(self._caches.open(source, length), length)
        shadow = self._shadows[job]
        sequence, start = shadow.sequence, shadow.n_true
        n_right = common_length(sequence.tokens[start:], job.tokens[start : len(sequence)])
        shadow.n_true = min(start + n_right, most)
        sequence.truncate(shadow.n_true)
        sequence.slide()
        unseen = job.tokens[shadow.n_true : shadow.n_true + self._limits.rows]
        return [min(token, self._n_own - 1) for token in unseen]  # it may lack the last few ids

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
            shadow = self._shadows[job]
            shadow.sequence.tokens.extend(segment.tokens)
            shadow.n_true = min(len(shadow.sequence), len(job.tokens))
        asking = [job for job, segment in segments.items() if segment.n_outputs]
        guesses = {job: self._choose(job, row, len(drafts[job])) for row, job in enumerate(asking)}
        return {job: token for job, token in guesses.items() if token < self._n_vocab}

    def _plan(self, pending: dict[Generation, Sequence[int]]) -> dict[Generation, Segment]:
        segments, room = {}, self._limits.rows
        for job, tokens in pending.items():
            sequence, chunk = self._shadows[job].sequence, tokens[:room]
            end = len(sequence) + len(chunk)
            if chunk and end <= self._limits.context and self._caches.reserve(sequence, len(chunk)):
                segments[job] = sequence.segment(
                    chunk, int(end >= len(job.tokens)), job.temperature
                )
                room -= len(chunk)
        return segments

    def _choose(self, job: Generation, row: int, n_drafted: int) -> int:
        results = self._program.results
        if self._n_own != self._n_vocab or not math.isfinite(results["totals"][row, 0]):
            return int(results["top_ids"][row, 0])  # the job's sampler cannot read this row
        return job.sampler.choose(results, row, len(job.tokens) - job.n_prompt + n_drafted)
