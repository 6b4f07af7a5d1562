"""The native thread pool under contention. These also run under the sanitizers."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import needs
from skainet.graph import Builder, Limits
from skainet.runtime.lowering import lower
from skainet.runtime.program import InputRows, Program, Segment
from skainet.testing import random_weight

ROWS = 9
WEIGHT = random_weight("Q4_K", (512, 512), magnitude=0.05)
X = np.random.default_rng(0).standard_normal((ROWS, 512))
SEGMENT = Segment([0] * ROWS, inputs=[InputRows("x", X)])


def program_on(threads):
    b = Builder()
    x = b.input(512, "x")
    for _ in range(4):
        x = b.matmul(b.rms_norm(x, None, 1e-5), WEIGHT)
    graph = b.finish_all_rows(y=x)
    native = needs.module("skainet_backend_native").NativeProvider()
    program = Program(lower(graph, [native] * len(graph.nodes), Limits(ROWS, ROWS), threads), {})
    return closing(program)


def step(program):
    """The result's bytes, or None if the step was cancelled."""
    return program.results["y"].tobytes() if program.run([SEGMENT]) else None


@pytest.fixture(scope="module")
def expected():
    with program_on(1) as program:
        return step(program)


def test_native_programs_share_pools_that_come_and_go(expected):
    def work(index):
        with program_on(2 + index % 3) as program:
            return {step(program) for _ in range(4)}

    with ThreadPoolExecutor(4) as callers:
        assert set().union(*callers.map(work, range(24))) == {expected}


def test_native_workers_wake_from_sleep(expected):
    with program_on(3) as program:
        for pause in np.linspace(0, 0.005, 20):  # on both sides of the time for which they spin
            time.sleep(pause)
            assert step(program) == expected


def test_native_steps_are_whole_or_cancelled(expected):
    with program_on(3) as program, ThreadPoolExecutor(1) as other:
        for _ in range(20):
            cancelling = other.submit(program.cancel)
            first = step(program)
            cancelling.result()
            assert {first, step(program)} <= {expected, None}
            assert step(program) == expected
