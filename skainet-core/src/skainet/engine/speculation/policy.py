"""Chooses the drafted tokens that are worth a row of the next step.

A draft is accepted only where it equals the token that is sampled as usual, so none of this can
change the output. The aim is the most tokens a second: expected tokens over the step's cost.
"""

from collections.abc import Sequence

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Work
from skainet.engine.speculation.drafter import Draft, Drafter
from skainet.engine.speculation.step_costs import StepCosts

LONGEST_DRAFT = 31
_MARGIN = 1.04  # a draft must promise this much more speed than none
_TRUSTED = 0.7  # no costlier drafter is asked where a draft's first token is this likely

Proposal = tuple[Work, Sequence[int]]


class Speculator:
    """Proposes the tokens that a grammar forces, and the best guesses of `drafters`.

    The drafters come cheapest first. With any, the caches must be able to roll back.
    """

    def __init__(self, drafters: Sequence[Drafter]) -> None:
        self._drafters = drafters
        self._costs = StepCosts()
        self._authors: dict[Job, Drafter] = {}  # of the drafts in the present step

    def propose(self, step: Sequence[Work], spare_rows: int) -> list[Proposal]:
        """Drafts for the decoding jobs of a step, of at most `spare_rows` tokens in all."""
        self._authors.clear()
        proposals: list[Proposal] = []
        open_jobs: dict[Generation, Work] = {}
        n_rows = len(step)
        for work in step:
            job = work.job
            if work.is_alone or not work.is_decode:
                continue
            if forced := job.forced_tokens()[:spare_rows]:
                proposals.append((work, forced))
                spare_rows -= len(forced)
                n_rows += len(forced)
            elif isinstance(job, Generation) and job.options.speculate and job.longest_draft > 0:
                open_jobs[job] = work
        if self._drafters and spare_rows and open_jobs and all(work.is_decode for work in step):
            drafts = self._best_drafts(list(open_jobs), n_rows, spare_rows)
            for job, tokens in self._trim(drafts, n_rows, spare_rows).items():
                proposals.append((open_jobs[job], tokens))
        return proposals

    def observe(self, step: Sequence[Work], seconds: float) -> None:
        """Learn from a step whose jobs have received their results."""
        if self._drafters and all(work.is_decode for work in step):
            self._costs.observe(sum(work.n_results for work in step), seconds)
        for drafter in self._drafters:
            drafter.follow(step)
        for work in step if self._authors else ():
            if work.draft and not work.job.is_done and (author := self._authors.get(work.job)):
                # Less the token that the segment began with, and the one sampled after the draft.
                n_accepted = len(work.job.tokens) - work.segment.start - 2
                author.observe(len(work.draft), n_accepted)

    def release(self, job: Job) -> None:
        self._authors.pop(job, None)
        for drafter in self._drafters:
            drafter.release(job)

    def clear_cache(self) -> None:
        for drafter in self._drafters:
            drafter.clear_cache()

    def _best_drafts(
        self, jobs: Sequence[Generation], n_rows: int, spare_rows: int
    ) -> dict[Generation, Draft]:
        """Ask each drafter in turn for a better draft for the jobs that have no trusted one."""
        best: dict[Generation, Draft] = {}
        for drafter in self._drafters:
            if best:
                jobs = [job for job in jobs if job not in best or best[job].chances[0] < _TRUSTED]
            if not (jobs and (depth := self._depth(drafter, len(jobs), n_rows, spare_rows))):
                continue
            for job, draft in drafter.propose(jobs, depth).items():
                if draft.tokens:
                    best[job], self._authors[job] = draft, drafter
        return best

    def _depth(self, drafter: Drafter, n_jobs: int, n_rows: int, spare_rows: int) -> int:
        """How many tokens for each job are worth the drafter's time."""
        if not (forecast := drafter.forecast()):
            return LONGEST_DRAFT
        if not self._costs.unit_seconds:
            return 0
        depths = range(1, min(LONGEST_DRAFT, spare_rows // n_jobs) + 1)
        gains = [n_jobs * forecast.acceptance**depth for depth in depths]
        return self._best_count(gains, n_rows, n_jobs, forecast.seconds / self._costs.unit_seconds)

    def _trim(
        self, drafts: dict[Generation, Draft], n_rows: int, spare_rows: int
    ) -> dict[Generation, list[int]]:
        """Keep the likeliest tokens of all drafts, as many as pay for their rows."""
        chosen: dict[Generation, list[int]] = {}
        if ranked := [(chance, job) for job, draft in drafts.items() for chance in draft.chances]:
            ranked.sort(key=lambda pair: -pair[0])
            for _, job in ranked[: self._best_count([c for c, _ in ranked[:spare_rows]], n_rows)]:
                tokens = chosen.setdefault(job, [])
                tokens.append(drafts[job].tokens[len(tokens)])
        return chosen

    def _best_count(
        self, gains: Sequence[float], n_rows: int, rows_each: int = 1, price: float = 0.0
    ) -> int:
        """How many of some falling gains to take, if each adds rows and a price to the step."""
        best, best_speed = 0, _MARGIN * n_rows / self._costs(n_rows)
        expected = float(n_rows)
        for count, gain in enumerate(gains, 1):
            expected += gain
            speed = expected / (self._costs(n_rows + count * rows_each) + count * price)
            if speed > best_speed:
                best, best_speed = count, speed
        return best
