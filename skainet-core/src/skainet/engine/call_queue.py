"""Fairness between calls: which jobs run, and which of them gives way to which.

A call is the jobs that were submitted together, such as a batch or a prompt's n choices.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from skainet.engine.job import Job
from skainet.runtime.caches.sequences import CachedSequence


@dataclass(eq=False, slots=True)
class RunningRequest:
    """A job that has been admitted, with the scheduler's state for it.

    It has no sequence before it starts and while it is preempted.
    """

    job: Job
    sequence: CachedSequence | None = None
    awaited: "tuple[RunningRequest, int] | None" = None
    """A leader that is evaluating a prefix of this job, and the length of that prefix."""
    is_blocked: bool = False
    """Whether it has found no room in the caches since room was last freed."""

    @property
    def is_decoding(self) -> bool:
        return self.sequence is not None and len(self.job.tokens) == len(self.sequence.tokens) + 1

    def rows_until(self, length: int) -> int:
        """How many rows a request that has started still needs to reach `length`."""
        return 0 if self.sequence is None else max(0, length - len(self.sequence.tokens))

    @property
    def leader(self) -> "RunningRequest | None":
        """The request that this one is still waiting for."""
        leader, length = self.awaited or (None, 0)
        return leader if leader and leader.rows_until(length) else None

    @property
    def rows_left(self) -> int:
        """How many rows of prefill it is waiting for, its own or else its leader's."""
        if self.awaited and (rows := self.awaited[0].rows_until(self.awaited[1])):
            return rows
        return len(self.job.tokens) - len(self.sequence or ())


@dataclass(eq=False, slots=True)
class Call:
    """The jobs that were submitted together."""

    waiting: deque[Job] = field(default_factory=deque)
    running: list[RunningRequest] = field(default_factory=list)
    is_new: bool = True
    """Whether it has had no turn yet, so that how much of it is cached is not known."""

    def prefilling(self) -> list[RunningRequest]:
        """The requests that could use rows for their prompts. None overtakes a blocked one."""
        requests, may_start = [], True
        for request in self.running:
            may_start &= not request.is_blocked
            if not request.is_decoding and (may_start or request.sequence is not None):
                requests.append(request)
        return requests


class CallQueue:
    """Shares `capacity` running requests evenly between calls."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.calls: dict[int, Call] = {}
        """By `Job.call`, the oldest first."""
        self.running: dict[Job, RunningRequest] = {}
        self._has_changed = False

    def add(self, jobs: Sequence[Job]) -> None:
        """Queue a call's jobs. One that was set aside goes before those that have not begun."""
        self.calls.setdefault(jobs[0].call, Call()).waiting.extendleft(reversed(jobs))
        self._has_changed = True

    def remove(self, request: RunningRequest) -> None:
        del self.running[request.job]
        self.calls[request.job.call].running.remove(request)
        self._has_changed = True

    def admit(self) -> list[RunningRequest]:
        """Run waiting jobs, the smallest call's first. Return the requests that this displaced.

        A call with nothing running does not wait: it displaces the largest call's last request.
        """
        if not self._has_changed:
            return []
        displaced = []
        while call := min(self._with_waiting_jobs(), key=_n_running, default=None):
            if len(self.running) == self._capacity:
                largest = max(self.calls.values(), key=_n_running)
                if call.running or len(largest.running) < 2:
                    break
                displaced.append(largest.running[-1])
                self.remove(displaced[-1])
                largest.waiting.appendleft(displaced[-1].job)
            request = RunningRequest(call.waiting.popleft())
            self.running[request.job] = request
            call.running.append(request)
        self.calls = {n: call for n, call in self.calls.items() if call.running or call.waiting}
        self._has_changed = False
        return displaced

    def by_priority(self) -> list[RunningRequest]:
        """Each call's first request, the oldest call first; then each one's second, and so on.

        A request may preempt only those after it, so the very first always finishes.
        """
        rounds = zip_longest(*(call.running for call in self.calls.values()))
        return [request for request in chain.from_iterable(rounds) if request]

    def is_first_of_call(self, request: RunningRequest) -> bool:
        return self.calls[request.job.call].running[0] is request

    def _with_waiting_jobs(self) -> list[Call]:
        for call in self.calls.values():
            while call.waiting and call.waiting[0].is_done:
                call.waiting.popleft()
        return [call for call in self.calls.values() if call.waiting]


def _n_running(call: Call) -> int:
    return len(call.running)
