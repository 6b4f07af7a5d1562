"""The native tuner, against a simulated machine and its clock."""

from functools import partial

import numpy as np
import pytest

import needs

tuning = needs.module("skainet_backend_native.tuning")
tuner = needs.module("skainet_backend_native.tuner")
Prefetch, Tuning = tuning.Prefetch, tuning.Tuning

THREADS = 16
LAYER_MICROSECONDS = [1, 60, 1, 20, 1, 40, 1, 330, 2, 200]
KINDS = list(range(len(LAYER_MICROSECONDS))) * 16 + ["head"]
NANOSECONDS = 1e3 * np.array(LAYER_MICROSECONDS * 16 + [3000])

# How much longer a kernel takes with each value.
ZEN_4 = {
    "prefetch": {Prefetch.L1_TWICE: 1.32, Prefetch.STREAMING: 1.4},
    "threads": {4: 1.9, 12: 1.1, 16: 1.25},
    "direct_rows": {0: 1.2},
}
ZEN_5 = ZEN_4 | {"prefetch": {Prefetch.L2: 1.12}, "threads": {4: 3.0, 8: 1.7, 12: 1.25}}
WORST_FOR_ZEN_4 = Tuning(4, prefetch=Prefetch.L1_TWICE, direct_rows=0)
WORST_FOR_ZEN_5 = Tuning(4, prefetch=Prefetch.L2, direct_rows=0)


class Machine:
    """Each reading is off by 5%. A neighbour, if any, comes and goes, and interrupts kernels."""

    def __init__(self, costs, start, seed, *, has_neighbour=False):
        self.costs, self.has_neighbour = costs, has_neighbour
        self.rng = np.random.default_rng(seed)
        others = partial(tuning.alternatives, rows=1, threads=THREADS, fast_cores=THREADS)
        pairs = partial(tuner.pairs_of_like_kernels, KINDS)
        self.tuner = tuner.Tuner(start, others, len(KINDS), pairs)
        self.seconds = self.least_seconds = 0.0

    def slowdown(self, table):
        factors = np.ones(len(table))
        for field, values in self.costs.items():
            for value, factor in values.items():
                factors[table[:, Tuning._fields.index(field)] == value] *= factor
        return factors

    def run(self, seconds):
        end = self.seconds + seconds
        while self.seconds < end:
            times = NANOSECONDS * self.slowdown(self.tuner.table)
            times *= self.rng.lognormal(0, 0.05, len(times))
            if self.has_neighbour:
                is_busy = np.cumsum(self.rng.random(len(times)) < 0.02) + self.rng.integers(2)
                times *= 1 + is_busy % 2
                times += 4e6 * (self.rng.random(len(times)) < times / 2e7)
            self.seconds += times.sum() / 1e9
            self.least_seconds += NANOSECONDS.sum() / 1e9
            if self.tuner.is_comparing:
                self.tuner.observe(times.astype(np.int64))
            else:
                self.tuner.rest(times.sum() / 1e9)

    @property
    def loss(self):
        return self.slowdown(np.array([self.tuner.best]))[0]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("costs", "worst"), [(ZEN_4, WORST_FOR_ZEN_4), (ZEN_5, WORST_FOR_ZEN_5)])
def test_it_goes_from_the_worst_choice_to_the_best_within_a_second(costs, worst, seed):
    machine = Machine(costs, worst, seed)
    assert machine.loss > 3
    machine.run(1.0)
    assert machine.loss == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_noisy_neighbour_neither_misleads_it_nor_stops_it(seed):
    machine = Machine(ZEN_4, WORST_FOR_ZEN_4, seed, has_neighbour=True)
    machine.run(12)
    for _ in range(60):
        assert machine.loss == 1
        machine.run(1)


def test_it_follows_a_machine_that_changes():
    machine = Machine(ZEN_4, WORST_FOR_ZEN_4, 0)
    machine.run(2)
    machine.costs = ZEN_5
    assert machine.loss > 1.5
    machine.run(4)
    assert machine.loss == 1


def test_trials_cost_under_a_percent_once_it_has_settled():
    machine = Machine(ZEN_5, Tuning(THREADS, prefetch=Prefetch.L1_TWICE), 0)
    machine.run(20)
    assert machine.seconds / machine.least_seconds < 1.01


def test_the_first_step_runs_on_the_default():
    machine = Machine(ZEN_4, WORST_FOR_ZEN_4, 0)
    assert not machine.tuner.is_comparing
    assert (machine.tuner.table == WORST_FOR_ZEN_4).all()


@pytest.mark.parametrize(
    ("family", "hint"), [("AuthenticAMD 25", "l2"), ("AuthenticAMD 26", "streaming"), ("", "l2")]
)
def test_each_cpu_starts_from_its_own_hint_and_tries_the_others(monkeypatch, family, hint):
    monkeypatch.setattr(tuning._native, "cpu_family", lambda: family)
    start = tuning.default_tuning(2, rows=1)
    assert start.described()["prefetch"] == hint
    others = tuning.alternatives(start, rows=1, threads=2, fast_cores=2)
    assert {each.prefetch for each in others} == set(Prefetch)
