"""Chooses the drafted tokens that are worth a row of the next step.

A draft is accepted only where it equals the token that is sampled as usual, so none of this can
change the output. The aim is the most tokens a second, and `Prices` has the rule for it.
"""

import time
from collections.abc import Iterator, Mapping, Sequence

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Work
from skainet.engine.speculation.drafter import Draft, Drafter
from skainet.engine.speculation.prices import Prices
from skainet.engine.speculation.step_costs import StepCosts

LONGEST_DRAFT = 31
_TRUSTED = 8
"""No costlier drafter is asked where a draft promises this many tokens. Below it, a draft model
gains more than it costs over prompt lookup; long copies are faster without it."""
_MEMORY = 48  # the speedup follows about this many steps; from 16 up it matters little
_MOST_ALIKE = 16  # steps of one width with drafts; then one goes without, to compare their times
# In steps of one row:
_DRAFT_COST = 0.03  # planning a wider step, and rolling it back
_FORK_COST = 0.02  # copying a page of each cache, for a second candidate

Proposal = tuple[Work, Sequence[int]]
"""A draft for a job. A second one for the same job ends in a second candidate."""


class Speculator:
    """Proposes the tokens that a grammar forces, and the best guesses of `drafters`.

    The drafters come cheapest first. The caches can take back `max_rollback` tokens, and with
    `can_fork` they can hold two continuations of a sequence.
    """

    def __init__(self, drafters: Sequence[Drafter], max_rollback: int, *, can_fork: bool) -> None:
        self._drafters, self._can_fork = drafters, can_fork
        self._longest = min(LONGEST_DRAFT, max_rollback)
        self._costs = StepCosts()
        self._width = self._n_alike = 0  # of the latest steps
        self._drafting_seconds = 0.0  # for the present step
        self._plain_cost = self._cost = 1.0  # of the latest tokens, without drafts and with them

    def propose(self, step: Sequence[Work], spare_rows: int) -> list[Proposal]:
        """Drafts for the decoding jobs of a step, of at most `spare_rows` rows in all."""
        proposals: list[Proposal] = []
        open_jobs: dict[Generation, Work] = {}
        n_rows = len(step)
        for work in step:
            job = work.job
            if work.is_alone or not work.is_decode:
                continue
            if forced := job.forced_tokens()[: min(spare_rows, self._longest)]:
                proposals.append((work, forced))
                spare_rows -= len(forced)
                n_rows += len(forced)
            elif isinstance(job, Generation) and job.options.speculate and job.longest_draft > 0:
                open_jobs[job] = work
        may_draft = self._drafters and spare_rows and self._n_alike < _MOST_ALIKE
        if may_draft and open_jobs and all(work.is_decode for work in step):
            started, speedup = time.perf_counter(), max(1.0, self._plain_cost / self._cost)
            prices = Prices(self._costs, speedup, n_rows, spare_rows, self._longest)
            if drafts := self._best_drafts(list(open_jobs), prices):
                proposals += [(open_jobs[j], tokens) for j, tokens in self._choose(drafts, prices)]
            self._drafting_seconds = time.perf_counter() - started
        return proposals

    def observe(self, step: Sequence[Work], seconds: float) -> None:
        """Learn from a step whose jobs have received their results."""
        if self._drafters and all(work.is_decode for work in step):
            self._learn(step, seconds)
        self._drafting_seconds = 0.0
        for drafter in self._drafters:
            drafter.follow(step)

    def release(self, job: Job) -> None:
        for drafter in self._drafters:
            drafter.release(job)

    def clear_cache(self) -> None:
        for drafter in self._drafters:
            drafter.clear_cache()

    def _learn(self, step: Sequence[Work], seconds: float) -> None:
        """Note what a step has cost, and what plain steps would have for the same tokens."""
        costs, n_rows = self._costs, sum([len(work.segment.tokens) for work in step])
        costs.observe(n_rows, seconds)
        gained = {work.job: len(work.job.tokens) - work.segment.start - 1 for work in step}
        self._n_alike = self._n_alike + 1 if len(gained) < n_rows == self._width else 0
        self._width = n_rows
        # Drafting for longer than a step was a prefill, which says nothing of the next steps.
        drafting = min(1.0, self._drafting_seconds / (costs.unit_seconds or 1))
        plain_cost = costs(len(gained)) * sum(gained.values()) / len(gained)
        self._plain_cost += plain_cost - self._plain_cost / _MEMORY
        self._cost += costs(n_rows) + drafting - self._cost / _MEMORY

    def _best_drafts(self, jobs: Sequence[Generation], prices: Prices) -> dict[Generation, Draft]:
        """Ask each drafter in turn for a better draft for the jobs that have no trusted one."""
        best: dict[Generation, Draft] = {}
        for drafter in self._drafters:
            if best:
                jobs = [job for job in jobs if job not in best or sum(best[job].chances) < _TRUSTED]
            if jobs:
                best |= {
                    j: draft for j, draft in drafter.propose(jobs, prices).items() if draft.tokens
                }
        return best

    def _choose(
        self, drafts: Mapping[Generation, Draft], prices: Prices
    ) -> Iterator[tuple[Generation, Sequence[int]]]:
        """The likeliest tokens of all drafts, and then second candidates, as far as they pay."""
        ranked = [(chance, job) for job, draft in drafts.items() for chance in draft.chances]
        ranked.sort(key=lambda pair: -pair[0])
        n_rows, best, expected = 0, prices.of_time(_DRAFT_COST), 0.0
        for count, (chance, _) in enumerate(ranked[: prices.spare_rows], 1):
            expected += chance
            if (gain := expected - prices.of_rows(count)) > best:
                n_rows, best = count, gain
        lengths: dict[Generation, int] = {}
        for _, job in ranked[:n_rows]:
            lengths[job] = lengths.get(job, 0) + 1
        for job, length in lengths.items():
            yield job, drafts[job].tokens[:length]
            if self._can_fork and (second := _second_draft(drafts[job], length, prices, n_rows)):
                n_rows += 1 + len(second)
                yield job, second


def _second_draft(draft: Draft, length: int, prices: Prices, n_rows: int) -> Sequence[int]:
    """The start of a draft and then the runner-up that pays best, if one does.

    It runs in a fork of the sequence, which has to repeat the rows before it.
    """
    tokens: Sequence[int] = ()
    best = prices.of_time(_FORK_COST)
    for index, (token, chance) in enumerate(draft.runners_up[:length]):
        fits = n_rows + index + 2 <= prices.spare_rows
        if chance > best and fits and (gain := chance - prices.of_rows(index + 2, n_rows)) > best:
            tokens, best = [*draft.tokens[:index], token], gain
    return tokens
