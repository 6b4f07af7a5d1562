"""The drafting loop of every network that predicts tokens."""

import time
from collections.abc import Sequence

import numpy as np

from skainet.engine.generation import Generation
from skainet.engine.job import Job, Results, Work
from skainet.engine.speculation.drafter import Draft, Forecast
from skainet.engine.speculation.predictor import Predictor

_ACCEPTANCE_PRIOR = 0.7
_LEARNING_RATE = 0.08  # the acceptance follows about a dozen of the latest tokens
_FORGETTING = 0.005  # for each step in which the predictor is not used


class ModelDrafter:
    """The `Drafter` for a predictor. `main_results` are those of the main model's program."""

    def __init__(self, predictor: Predictor, main_results: Results) -> None:
        self._predictor = predictor
        self._n_vocab = main_results["logits"].shape[1]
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
        self._was_used = True
        predictor, shortlist = self._predictor, self._predictor.shortlist
        drafts: dict[Generation, list[int]] = {job: [] for job in jobs}
        if shortlist:
            for job in jobs:
                shortlist.admit(np.array(job.tokens[-predictor.backlog(job) :]))
        predicted = predictor.start(jobs)
        while predicted:
            guesses = {}
            for row, job in enumerate(predicted):
                ids = predictor.results["top_ids"][row]
                ids = shortlist.tokens[ids] if shortlist else ids
                token = ids.item(0)
                if job.temperature and predictor.results["logits"].shape[1] == self._n_vocab:
                    position = len(job.tokens) - job.n_prompt + len(drafts[job])
                    token = job.sampler.choose(predictor.results, row, position)
                if token < self._n_vocab:
                    drafts[job].append(token)
                    if len(drafts[job]) < min(depth, job.longest_draft):
                        guesses[job] = token
            if not guesses:
                break
            started = time.perf_counter()
            predicted = predictor.extend(guesses)
            self.step_seconds += (time.perf_counter() - started - self.step_seconds) * 0.2
        chances = [self._acceptance ** (n + 1) for n in range(depth)]
        return {job: Draft(tokens, chances[: len(tokens)]) for job, tokens in drafts.items()}

    def follow(self, step: Sequence[Work]) -> None:
        self._predictor.follow(step)

    def observe(self, n_drafted: int, n_accepted: int) -> None:
        for index in range(min(n_accepted + 1, n_drafted)):
            self._acceptance += ((index < n_accepted) - self._acceptance) * _LEARNING_RATE

    def release(self, job: Job) -> None:
        self._predictor.release(job)

    def clear_cache(self) -> None:
        self._predictor.clear_cache()
