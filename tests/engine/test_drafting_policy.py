"""The policy on a clock of its own: what it gains with a scripted predictor, or loses."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from skainet.engine.generation import Generation, SharedResources
from skainet.engine.job import Work
from skainet.engine.options import SamplingOptions
from skainet.engine.prompt import Prompt
from skainet.engine.sampling.vocabulary_scores import VocabularyScores
from skainet.engine.speculation import model_drafter, policy
from skainet.runtime.program import Segment

RIGHT, WRONG, OTHER = 20, 21, 22  # the text is RIGHT throughout
SURE, UNSURE = [9.0, 0.0, -1.0], [0.1, 0.0, -0.1]
HIT = [RIGHT, WRONG, OTHER]
MISS = [WRONG, OTHER, RIGHT]
NEAR_MISS = [WRONG, RIGHT, OTHER]


class Simulation:
    """A main model whose step takes 1 and `per_row` for each further row, and its predictor.

    `script` gives the predictor's ids and logits for a position.
    """

    shortlist = None

    def __init__(self, tokenizer, script, *, per_row=0.08, per_guess=0.08, can_fork=True):
        self.script, self.per_row, self.per_guess = script, per_row, per_guess
        self.shared = SharedResources(tokenizer, 10**6, VocabularyScores(100))
        self.now, self.n_read, self.position, self.n_forks = 0.0, 0, 0, 0
        drafter = model_drafter.ModelDrafter(self, {"top_ids": None})
        self.speculator = policy.Speculator([drafter], 99, can_fork=can_fork)

    def follow(self, step):
        pass

    def backlog(self, job):
        return max(1, len(job.tokens) - self.n_read)

    def n_skipped(self, job):
        return self.skipped

    def read_skipped(self, job):
        self.n_read = self.skipped = 0

    def start(self, jobs):
        self.now += self.per_guess * (self.backlog(jobs[0]) - 1) / 6
        self.position = len(jobs[0].tokens) - 1
        return self.extend(jobs)

    def extend(self, jobs):
        self.now += self.per_guess
        self.n_read = self.position = self.position + 1
        ids, logits = self.script(self.position)
        self.results = {"top_ids": np.array([ids]), "top_logits": np.array([logits])}
        return list(jobs)

    def speed(self, n_tokens, n_prompt=30):
        """Generate, and return the speed over that of plain steps."""
        options = SamplingOptions(temperature=0, max_tokens=n_tokens, speculate=True)
        job = Generation(Prompt([RIGHT] * n_prompt), options, self.shared)
        started, self.skipped = self.now, max(0, n_prompt - 64)
        self.n_read = self.skipped
        while (start := len(job.tokens) - 1) < n_prompt + n_tokens - 1:
            plain = Work(job, Segment([RIGHT], start), 1, is_decode=True)
            drafts = [draft for _, draft in self.speculator.propose([plain], 63)] or [[]]
            step = [Work(job, Segment([RIGHT, *d], start), 1, is_decode=True) for d in drafts]
            seconds = 1 + self.per_row * (sum(len(draft) + 1 for draft in drafts) - 1)
            self.now, self.n_forks = self.now + seconds, self.n_forks + len(drafts) - 1
            n_right = max([token == RIGHT for token in [*d, WRONG]].index(False) for d in drafts)
            job.tokens.extend([RIGHT] * (1 + n_right))
            self.speculator.observe(step, seconds)
        return n_tokens / (self.now - started)


@pytest.fixture
def simulate(model, monkeypatch):
    def make(script, **costs):
        simulation = Simulation(model.tokenizer, script, **costs)
        for module in (policy, model_drafter):
            monkeypatch.setattr(
                module, "time", SimpleNamespace(perf_counter=lambda: simulation.now)
            )
        return simulation

    return make


def sometimes(share, usual, otherwise):
    return lambda position: usual if random.Random(position).random() < share else otherwise


@pytest.mark.parametrize("logits", [SURE, UNSURE])
@pytest.mark.parametrize("per_guess", [0.02, 0.08, 0.3])
def test_a_predictor_that_is_always_wrong_costs_next_to_nothing(simulate, logits, per_guess):
    simulation = simulate(lambda _: (MISS, logits), per_guess=per_guess)
    assert simulation.speed(256) > 0.97
    assert min(simulation.speed(256), simulation.speed(256, n_prompt=4000)) > 0.99


def test_drafts_stop_where_the_predictor_is_unsure(simulate):
    telling = simulate(sometimes(0.7, (HIT, SURE), (MISS, UNSURE))).speed(1000)
    blind = simulate(sometimes(0.7, (HIT, SURE), (MISS, SURE))).speed(1000)
    assert telling > 1.15 * blind
    assert blind > 1.65  # three guesses each time, the best fixed number, give 1.71


def test_a_predictor_that_is_right_though_unsure_comes_to_be_trusted(simulate):
    assert simulate(lambda _: (HIT, UNSURE)).speed(1000) > 4


def test_a_good_predictor_outlasts_a_passage_that_it_cannot_guess(simulate):
    simulation = simulate(lambda position: (MISS if 200 < position < 280 else HIT, SURE))
    assert simulation.speed(1500) > 3  # and about 1.1 if it were given up


def test_a_predictor_that_was_wrong_is_tried_again(simulate):
    simulation = simulate(lambda _: (MISS, SURE))
    simulation.speed(400)
    simulation.script = lambda _: (HIT, SURE)
    assert simulation.speed(1000) > 3


def test_a_long_prompt_is_read_only_for_a_long_answer(simulate):
    simulation = simulate(lambda _: (HIT, SURE))
    simulation.speed(100)
    assert simulation.speed(10, n_prompt=8000) > 1
    assert simulation.skipped
    assert simulation.speed(1000, n_prompt=2000) > 3
    assert not simulation.skipped


def test_a_wrong_predictor_never_reads_a_long_first_prompt(simulate):
    assert simulate(lambda _: (MISS, SURE)).speed(256, n_prompt=4000) > 0.97


def test_a_second_candidate_is_tried_only_where_rows_are_cheap(simulate):
    script = sometimes(0.5, (HIT, UNSURE), (NEAR_MISS, UNSURE))
    without = simulate(script, per_row=0.01, can_fork=False).speed(1000)
    assert simulate(script, per_row=0.01).speed(1000) > 1.15 * without
    dear = simulate(script, per_row=0.4)
    dear.speed(500)  # to learn that
    dear.n_forks = 0
    dear.speed(500)
    assert dear.n_forks < 10
