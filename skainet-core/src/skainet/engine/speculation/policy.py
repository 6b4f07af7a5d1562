"""Which guessed tokens are worth a row of the next step.

A guess counts only if it equals the token that is sampled as usual, so none of this can change
the output. The aim is the most tokens a second: expected tokens over the cost of the wider step.
"""

from collections.abc import Sequence

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Work
from skainet.engine.speculation.draft_model import DraftModel
from skainet.engine.speculation.lookup import PromptLookup
from skainet.engine.speculation.step_costs import StepCosts

LONGEST_DRAFT = 31
_LEAST_CHANCE = 0.12
_MARGIN = 1.04  # a draft must promise this much more speed than none
_TRUSTED_LOOKUP = 0.7  # the draft model is not asked where lookup is this sure
_ACCEPTANCE_PRIOR = 0.7

Proposal = tuple[Work, Sequence[int]]


class Speculator:
    """Without `may_guess` it proposes only the tokens that a grammar forces."""

    def __init__(self, *, may_guess: bool, model: DraftModel | None = None) -> None:
        self._may_guess, self._model = may_guess, model
        self._costs = StepCosts()
        self._lookups: dict[Job, PromptLookup] = {}
        self._acceptance = _ACCEPTANCE_PRIOR  # of the draft model's tokens
        self._from_model: set[Job] = set()

    def propose(self, step: Sequence[Work], spare_rows: int) -> list[Proposal]:
        """Drafts for the decoding jobs of a step, of at most `spare_rows` tokens in all."""
        proposals: list[Proposal] = []
        open_jobs: dict[Generation, Work] = {}
        n_rows = len(step)
        for work in step:
            job = work.job
            if not work.is_decode:
                continue
            if certain := job.certain_tokens()[:spare_rows]:
                proposals.append((work, certain))
                spare_rows -= len(certain)
                n_rows += len(certain)
            elif isinstance(job, Generation) and job.settings.speculate and job.longest_draft > 0:
                open_jobs[job] = work
        if self._may_guess and spare_rows and open_jobs and all(work.is_decode for work in step):
            drafts = self._guess(list(open_jobs), n_rows, spare_rows)
            proposals.extend((open_jobs[job], draft) for job, draft in drafts.items() if draft)
        return proposals

    def observe(self, step: Sequence[Work], seconds: float) -> None:
        """Learn from a step whose jobs have received their results."""
        if all(work.is_decode for work in step):
            self._costs.observe(sum(work.n_results for work in step), seconds)
        for work in step if self._from_model else ():
            if work.job in self._from_model and not work.job.is_done:
                n_right = len(work.job.tokens) - work.segment.start - 2
                for index in range(min(n_right + 1, len(work.draft))):
                    self._acceptance += ((index < n_right) - self._acceptance) * 0.08
        self._from_model.clear()

    def release(self, job: Job) -> None:
        self._lookups.pop(job, None)
        if self._model:
            self._model.release(job)

    def forget(self) -> None:
        if self._model:
            self._model.forget()

    def _guess(
        self, jobs: Sequence[Generation], n_rows: int, spare_rows: int
    ) -> dict[Generation, list[int]]:
        guesses = {job: self._look_up(job) for job in jobs}
        if self._model:
            unsure = [job for job in jobs if max(guesses[job][1], default=0) < _TRUSTED_LOOKUP]
            if depth := self._model_depth(self._model, len(unsure), n_rows, spare_rows):
                for job, draft in self._model.guess(unsure, depth).items():
                    guesses[job] = draft, [self._acceptance ** (n + 1) for n in range(len(draft))]
                self._from_model.update(unsure)
        ranked = [(chance, job) for job, (_, chances) in guesses.items() for chance in chances]
        if not ranked:
            return {}
        ranked.sort(key=lambda pair: -pair[0])
        drafts: dict[Generation, list[int]] = {}
        for _, job in ranked[: self._best_count([c for c, _ in ranked[:spare_rows]], n_rows)]:
            draft = drafts.setdefault(job, [])
            draft.append(guesses[job][0][len(draft)])
        return drafts

    def _look_up(self, job: Generation) -> tuple[list[int], list[float]]:
        if job not in self._lookups:
            self._lookups[job] = PromptLookup(job.tokens)
        return self._lookups[job].guesses(min(LONGEST_DRAFT, job.longest_draft), _LEAST_CHANCE)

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

    def _model_depth(self, model: DraftModel, n_jobs: int, n_rows: int, spare_rows: int) -> int:
        if not (n_jobs and self._costs.unit_seconds):
            return 0
        depths = range(1, min(LONGEST_DRAFT, spare_rows // n_jobs) + 1)
        gains = [n_jobs * self._acceptance**depth for depth in depths]
        depth = self._best_count(
            gains, n_rows, n_jobs, model.step_seconds / self._costs.unit_seconds
        )
        if not depth:  # in time, a model that guessed badly or slowly gets another try
            self._acceptance += (_ACCEPTANCE_PRIOR - self._acceptance) * 0.005
            model.step_seconds *= 0.998
        return depth
