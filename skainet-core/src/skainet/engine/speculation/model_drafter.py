"""The drafting loop of every network that predicts tokens: it goes on while a guess should pay."""

import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Results, Work
from skainet.engine.sampling.sampler import Guess
from skainet.engine.speculation.acceptance import GUESS_PRIOR, RUNNER_UP_PRIOR, AcceptanceRates
from skainet.engine.speculation.drafter import Draft
from skainet.engine.speculation.predictor import Predictor
from skainet.engine.speculation.prices import Prices

_ROWS_PER_STEP = 6  # this many more rows double the time of a predictor's step (135M, two cores)
_USUAL_ANSWER = 256  # tokens, over which a prefill must pay off; an answer beyond it may double
_CONTEXT_SHARE = 0.5  # of a predictor's gain, what we expect to need more than a prompt's tail
# A predictor that has stopped paying gets trials from an allowance, in steps of the main model:
_FIRST_ALLOWANCE = 0.5  # a few guesses, in case its first ones were unlucky
_ALLOWANCE_PER_STEP = 0.004  # so one that is always wrong costs under half a percent
_ALLOWANCE_PER_HIT = 0.1  # so one that has saved steps outlasts a passage that it cannot guess,
_MOST_FOR_HITS = 8  # of up to about a hundred tokens
_MOST_OVERRUN = 3  # a trial that takes this many times as long as expected was interrupted


@dataclass(slots=True)
class _Guesses:
    """What was guessed of a job's tokens from `start` on."""

    start: int
    guesses: list[Guess] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    """Of each guess, the token or the runner-up: whichever has proved likelier."""
    chances: list[float] = field(default_factory=list)
    runners_up: list[tuple[int, float]] = field(default_factory=list)
    reach: float = 1.0
    """The chance that all of them are right."""

    def add(self, guess: Guess, best: tuple[int, float], other: tuple[int, float]) -> None:
        """Append two tokens, each with its chance if all before are right."""
        self.runners_up.append((other[0], self.reach * other[1]))
        self.reach *= best[1]
        self.guesses.append(guess)
        self.tokens.append(best[0])
        self.chances.append(self.reach)


class ModelDrafter:
    """The `Drafter` for a predictor. `main_results` are those of the main model's program."""

    def __init__(self, predictor: Predictor, main_results: Results) -> None:
        self._predictor, self._main_ids = predictor, main_results["top_ids"]
        self._first, self._second = AcceptanceRates(GUESS_PRIOR), AcceptanceRates(RUNNER_UP_PRIOR)
        self._pending: dict[Generation, _Guesses] = {}
        self._known: set[Job] = set()  # the jobs whose prompts the shortlist has seen
        self._salts: set[str] = set()  # of the jobs that the shortlist has last served
        self._main_salts: set[str] = set()  # of the main model's latest step
        self._n_main_rows = 0
        self._durations: deque[float] = deque(maxlen=8)
        self._allowance = _FIRST_ALLOWANCE

    @property
    def step_seconds(self) -> float:
        """How long one guess takes: the least of the latest times, as interruptions only add."""
        return min(self._durations, default=0.0)

    def propose(self, jobs: Sequence[Generation], prices: Prices) -> dict[Generation, Draft]:
        self._pending = {}
        if not prices.unit_seconds:
            return {}
        if paying := self._paying_jobs(jobs, prices):
            self._draft(paying, prices)
        else:
            self._try_one(jobs, prices)
        return {
            job: Draft(each.tokens, each.chances, each.runners_up)
            for job, each in self._pending.items()
        }

    def follow(self, step: Sequence[Work]) -> None:
        """Score each guess whose token is now known, even if it got no row."""
        self._predictor.follow(step)
        self._n_main_rows = sum(work.n_results for work in step)
        self._main_salts = {work.job.key.salt for work in step}
        self._allowance += _ALLOWANCE_PER_STEP
        for job, pending in self._pending.items():
            known = job.tokens[pending.start :]
            for token, guess, drafted in zip(known, pending.guesses, pending.tokens, strict=False):
                self._first.score(guess.confidence, token == guess.token)
                self._second.score(guess.runner_up_confidence, token == guess.runner_up)
                if token != drafted:
                    break
                if self._allowance < _MOST_FOR_HITS:
                    self._allowance += _ALLOWANCE_PER_HIT
        self._pending = {}

    def release(self, job: Job) -> None:
        self._known.discard(job)
        self._predictor.release(job)

    def clear_cache(self) -> None:
        self._predictor.clear_cache()

    def _cost(self, n_rows: int, prices: Prices) -> float:
        """The time of the predictor for some rows, in steps of the main model."""
        return _size(n_rows) * self.step_seconds / prices.unit_seconds

    def _paying_jobs(self, jobs: Sequence[Generation], prices: Prices) -> dict[Generation, int]:
        """The jobs that are worth guessing for, each with its backlog."""
        gain = self._first.expected_gain(1.0, prices.of_rows(len(jobs)) / len(jobs))
        per_row = prices.of_time(self._cost(1, prices)) / _ROWS_PER_STEP
        for job in jobs if self._first.is_proven else ():
            n_skipped = self._predictor.n_skipped(job)
            if n_skipped and per_row * n_skipped < _CONTEXT_SHARE * gain * _horizon(job):
                self._predictor.read_skipped(job)
        backlogs = {job: self._predictor.backlog(job) for job in jobs}
        gains = {job: gain - per_row * backlogs[job] / _horizon(job) for job in jobs}
        paying = {job: backlogs[job] for job in jobs if gains[job] > 0}
        price = prices.of_time(self._cost(len(paying), prices))
        return paying if sum(gains[job] for job in paying) > price else {}

    def _try_one(self, jobs: Sequence[Generation], prices: Prices) -> None:
        """Give one job a trial, if the allowance has grown enough for it.

        It is charged the time that it took: a predictor that seldom runs is slower than its best.
        """
        job = min(jobs, key=self._predictor.backlog)
        backlog, started = self._predictor.backlog(job), time.perf_counter()
        if (expected := self._cost(backlog, prices)) <= self._allowance:
            self._draft({job: backlog}, prices)
            taken = (time.perf_counter() - started) / prices.unit_seconds
            self._allowance -= min(taken, _MOST_OVERRUN * expected)

    def _draft(self, backlogs: Mapping[Generation, int], prices: Prices) -> None:
        self._fill_shortlist(backlogs)
        self._pending = {job: _Guesses(len(job.tokens)) for job in backlogs}
        started, n_rows, n_drafted = time.perf_counter(), sum(backlogs.values()), 0
        predicted = self._predictor.start(list(backlogs))
        while predicted:
            jobs = [job for row, job in enumerate(predicted) if self._guess(job, row)]
            self._durations.append((time.perf_counter() - started) / _size(n_rows))
            n_drafted += len(jobs)
            guesses = self._worth_extending(jobs, prices, n_drafted)
            started, n_rows = time.perf_counter(), len(guesses)
            predicted = self._predictor.extend(guesses) if guesses else ()

    def _worth_extending(
        self, jobs: Sequence[Generation], prices: Prices, n_drafted: int
    ) -> dict[Generation, int]:
        """The latest guesses of the jobs for which another should pay."""
        pending = self._pending
        jobs = [job for job in jobs if len(pending[job].guesses) < prices.longest(job)]
        if not jobs or n_drafted >= prices.spare_rows:
            return {}
        row_price = prices.of_rows(len(jobs), n_drafted) / len(jobs)
        gains = {job: self._first.expected_gain(pending[job].reach, row_price) for job in jobs}
        if sum(gains.values()) <= prices.of_time(self._cost(len(jobs), prices)):
            return {}
        return {job: pending[job].tokens[-1] for job in jobs if gains[job]}

    def _guess(self, job: Generation, row: int) -> bool:
        """Add to a job's guesses from a row of the predictor's results, if that is usable."""
        results, shortlist = self._predictor.results, self._predictor.shortlist
        pending, ids = self._pending[job], results["top_ids"][row]
        position = pending.start - job.n_prompt + len(pending.guesses)
        tokens = shortlist.tokens[ids] if shortlist else ids
        guess = job.sampler.guess(tokens, results["top_logits"][row], position)
        if guess:
            first = guess.token, self._first.chance(guess.confidence)
            second = guess.runner_up, self._second.chance(guess.runner_up_confidence)
            pending.add(guess, *((first, second) if first[1] >= second[1] else (second, first)))
        return guess is not None

    def _fill_shortlist(self, jobs: Collection[Generation]) -> None:
        """Admit new jobs' tokens, and whatever the main model has just found likely.

        It learns from one salt at a time: a job's accepted drafts would tell of another's words.
        """
        if not (shortlist := self._predictor.shortlist):
            return
        salts = self._main_salts | {job.key.salt for job in jobs}
        if salts != self._salts:
            self._salts = salts
            self._known.clear()
            shortlist.reset()
        if len(salts) == 1:
            for job in jobs:
                if job not in self._known:
                    self._known.add(job)
                    shortlist.admit(np.array(job.tokens))
            shortlist.admit(self._main_ids[: self._n_main_rows].ravel())


def _size(n_rows: int) -> float:
    """How long a predictor takes for some rows, relative to one."""
    return 1 + max(0, n_rows - 1) / _ROWS_PER_STEP


def _horizon(job: Generation) -> int:
    """How many more tokens a job is likely to generate."""
    return min(job.longest_draft, max(_USUAL_ANSWER, len(job.tokens) - job.n_prompt))
