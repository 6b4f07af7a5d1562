"""Continuous batching: which rows go into the next step. Policy only; it touches no tensor.

A decoding job gets its row in every step. Of the rows that are left for prompts, the oldest call
gets half, so that it finishes, and the rest go to the calls with the least to do, so that they do
not wait. When the caches are full, the request of the lowest priority is preempted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from skainet.engine.call_queue import CallQueue, RunningRequest
from skainet.engine.job import Job, Work
from skainet.engine.speculation.draft_rows import add_drafts, drop_forks
from skainet.engine.speculation.policy import Speculator
from skainet.errors import ArgumentError
from skainet.graph import Limits
from skainet.runtime.caches.manager import WORTH_SHARING, CacheManager
from skainet.runtime.caches.prefixes import shared_length, start_alike
from skainet.runtime.caches.sequences import CachedSequence

SMALL_CHUNK = 128
"""The rows for prompts while a decoding job is streamed, and an isolated job's chunk."""


@dataclass(slots=True)
class _TokenBudget:
    """How many more rows, and rows with results, the step has room for."""

    rows: int
    outputs: int

    def add(self, rows: int, outputs: int) -> None:
        self.rows, self.outputs = max(0, self.rows + rows), max(0, self.outputs + outputs)


class DecoderScheduler:
    """The `Scheduler` of a model that generates.

    Without `batch_invariant`, a row's logits depend on the rest of its step, and so on timing.
    Jobs with a seed are then isolated.
    """

    def __init__(
        self, limits: Limits, caches: CacheManager, speculator: Speculator, *, batch_invariant: bool
    ) -> None:
        self._limits, self._caches, self._speculator = limits, caches, speculator
        self._batch_invariant = batch_invariant
        self._queue = CallQueue(min(limits.sequences, limits.outputs, limits.rows))
        self._step: dict[RunningRequest, Work] = {}  # while it is being planned
        self._is_crowded = False  # whether any request is blocked

    @property
    def is_idle(self) -> bool:
        return not self._queue.calls

    def add(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.is_seeded and not (self._batch_invariant or job.is_isolated):
                wants_all = job.wanted_from < len(job.tokens) - 1
                job.isolate(
                    min(self._limits.outputs if wants_all else SMALL_CHUNK, self._limits.rows)
                )
        self._queue.add(jobs)

    def sweep(self) -> list[Job]:
        leaving = [r for job, r in self._queue.running.items() if job.is_done or job.is_backlogged]
        for request in leaving:
            self._queue.remove(request)
            self._retire(request)
        return [request.job for request in leaving if not request.job.is_done]

    def schedule(self) -> list[Work]:
        for request in self._queue.admit():
            self._retire(request)
        running = self._queue.running.values()
        for request in running:
            if request.is_decoding:
                self._plan_decode(request)
        n_rows = len(self._step)
        budget = _TokenBudget(self._limits.rows - n_rows, self._limits.outputs - n_rows)
        if n_rows < len(running):
            if any(request.job.is_streamed for request in self._step):
                budget.rows = min(budget.rows, SMALL_CHUNK)
            self._plan_prompts(budget)
        step, self._step = list(self._step.values()), {}
        proposals = self._speculator.propose(step, min(budget.rows, budget.outputs))
        add_drafts(step, proposals, self._caches, self._limits.sequences)
        return step

    def complete(self, step: Sequence[Work], seconds: float) -> None:
        self._speculator.observe(step, seconds)
        for sequence, work in drop_forks(step, self._caches):
            n_valid = len(work.job.tokens) - bool(work.draft)
            self._caches.commit(sequence, work.segment, n_valid, is_crowded=self._is_crowded)

    def abandon(self, step: Sequence[Work]) -> None:
        for sequence, _ in drop_forks(step, self._caches):
            self._caches.abort(sequence)

    def clear_cache(self) -> None:
        self._caches.clear()
        self._speculator.clear_cache()

    def _plan_decode(self, request: RunningRequest) -> None:
        job, sequence = request.job, request.sequence
        end = len(job.tokens)
        if job.prompt.spans and job.ready_until(end - 1, end) < end:
            return  # the prompt ends with a picture
        if sequence is not None and self._make_room(request, sequence, 1):
            segment = job.next_segment(sequence, [job.tokens[-1]], 1)
            self._step[request] = Work(
                job, segment, 1, is_decode=True, is_alone=job.is_isolated, sequence=sequence
            )

    def _plan_prompts(self, budget: _TokenBudget) -> None:
        calls = {call: r for call in self._queue.calls.values() if (r := call.prefilling())}
        if len(calls) > 1:
            half = budget.rows // 2, budget.outputs // 2
            budget.add(-half[0], -half[1])
            self._plan_chunks(next(iter(calls.values())), budget)
            budget.add(*half)
        for call in sorted(calls, key=lambda c: (not c.is_new, sum(r.rows_left for r in calls[c]))):
            call.is_new &= not (budget.rows and budget.outputs)
            self._plan_chunks(call.prefilling(), budget)

    def _plan_chunks(self, requests: Sequence[RunningRequest], budget: _TokenBudget) -> None:
        """Spend the budget on one call. A request that waits for a leader lends it its turn."""
        may_start = True
        for request in requests:
            if not (budget.rows and budget.outputs):
                return
            if request.sequence is None and may_start and not request.is_blocked:
                self._start(request, budget)
            may_start &= not request.is_blocked
            self._plan_chunk(request.leader or request, budget)

    def _plan_chunk(self, request: RunningRequest, budget: _TokenBudget) -> None:
        """Give a request the next chunk of its prompt, or enlarge the one that it has."""
        job, sequence = request.job, request.sequence
        if sequence is None:
            return
        start = len(sequence)
        if planned := self._step.get(request):
            if planned.is_alone or start + len(planned.segment.tokens) == len(job.tokens):
                return
            budget.add(len(planned.segment.tokens), planned.n_results)
        end = job.ready_until(start, self._chunk_end(job, sequence, budget))
        if end <= start:
            return
        n_rows, n_outputs = end - start, max(0, end - job.wanted_from)
        if n_rows > self._limits.rows or n_outputs > self._limits.outputs:
            job.end(ArgumentError(f"A span of {n_rows} rows that may not be split fits no step."))
        elif self._make_room(request, sequence, n_rows):
            segment = job.next_segment(sequence, job.tokens[start:end], n_outputs)
            is_alone = job.is_isolated or n_rows > budget.rows or n_outputs > budget.outputs
            self._step[request] = Work(
                job, segment, n_outputs, is_alone=is_alone, sequence=sequence
            )
            budget.add(-n_rows, -n_outputs)

    def _chunk_end(self, job: Job, sequence: CachedSequence, budget: _TokenBudget) -> int:
        """As far as the budget goes, but at least one token or one atomic span."""
        start = len(sequence)
        most = min(len(job.tokens), start + budget.rows, job.wanted_from + budget.outputs)
        end = start if job.is_isolated else self._caches.chunk_end(sequence, most)
        return max(job.key.round_down(end), job.key.round_up(start + 1))

    def _start(self, request: RunningRequest, budget: _TokenBudget) -> None:
        """Open a sequence on the longest cached prefix, unless the request should wait."""
        job, caches = request.job, self._caches
        if request.leader or not job.try_start():
            return
        match = caches.find(job, job.wanted_from)
        if self._follow_leader(request, match.length + WORTH_SHARING):
            return
        sequence = caches.open(job.key, match)
        waiting = (r.job for r in self._queue.running.values() if r.sequence is None)
        shared = (shared_length(job, o, o.wanted_from) for o in waiting if o is not job)
        caches.keep_shared(sequence, shared)
        caches.keep_shared(sequence, [key.end for key in job.prompt.spans][-1:])
        caches.keep_history(sequence, job.history_length, starts_turn=job.starts_turn)
        n_rows = self._chunk_end(job, sequence, budget) - match.length
        if not self._can_start(request, sequence, n_rows, match.source):
            caches.discard(sequence)
            request.is_blocked = self._is_crowded = True
            return
        request.sequence = sequence
        job.cached_tokens = match.length if job.cached_tokens is None else job.cached_tokens
        self._make_room(request, sequence, n_rows, match.source)

    def _can_start(
        self,
        request: RunningRequest,
        sequence: CachedSequence,
        n_rows: int,
        source: CachedSequence | None,
    ) -> bool:
        """Whether its whole prompt fits beside the requests that it may not preempt.

        Only a call's first request preempts others in order to start. If it is short, it may also
        use the room that their prompts will need later: it is likely to be done by then.
        """
        others = self._queue.by_priority()
        n_later = len(request.job.tokens) - len(sequence) - n_rows
        if is_first := self._queue.is_first_of_call(request):
            others = others[: others.index(request)]
        staying = [other.sequence for other in others if other.sequence is not None]
        if not staying:
            return True
        if not is_first or n_rows + n_later > self._limits.rows:
            n_later += sum(other.rows_until(len(other.job.tokens) - 1) for other in others)
        if source is not None and not is_first:  # the rest of its call will want it too
            staying.append(source)
        return self._caches.can_fit(sequence, n_rows, n_later, staying)

    def _follow_leader(self, request: RunningRequest, shortest: int) -> bool:
        """Wait for a request that is about to evaluate `shortest` or more of this one's tokens."""
        job, leader, length = request.job, None, shortest - 1
        for other in self._queue.running.values():
            is_prefilling = other.sequence is not None and not other.is_decoding
            if is_prefilling and start_alike(other.job.tokens, job.tokens, length + 1):
                shared = shared_length(other.job, job, job.wanted_from)
                if shared > length and other.rows_until(shared):
                    leader, length = other, shared
        request.awaited = None
        if leader and leader.sequence is not None:
            request.awaited = leader, self._caches.keep_for_follower(leader.sequence, length)
        return leader is not None

    def _make_room(
        self,
        request: RunningRequest,
        sequence: CachedSequence,
        n_rows: int,
        source: CachedSequence | None = None,
    ) -> bool:
        """Reserve rows, preempting others. False if the request itself had to give way."""
        while not self._caches.reserve(sequence, n_rows, source):
            last = next(r for r in reversed(self._queue.by_priority()) if r.sequence is not None)
            self._step.pop(last, None)
            self._retire(last)
            last.is_blocked = self._is_crowded = True
            if last is request:
                return False
        return True

    def _retire(self, request: RunningRequest) -> None:
        """Close a request's sequence, and let blocked requests try for its room."""
        if (sequence := request.sequence) is not None:
            # What a failed job has left may not be finite.
            (self._caches.discard if request.job.error else self._caches.release)(sequence)
            request.sequence = None
        if request.job not in self._queue.running:
            self._speculator.release(request.job)
        if self._is_crowded:
            self._is_crowded = False
            for other in self._queue.running.values():
                other.is_blocked = False
