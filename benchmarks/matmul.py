"""`skainet.matmul` against its targets. The exit status is 1 if any is missed.

    env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/matmul.py

Those two variables, where set, keep NumPy's BLAS off its best kernel. Keep the machine idle.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np
import threadpoolctl

import skainet
from peers.drivers import seconds
from skainet.runtime.threads import thread_count
from skainet.testing import random_weight
from support.command_line import parser_for, verdict
from support.rounds import median_ratio

SIDE = 4096
PREFILL_ROWS = 256
BURST_SECONDS = 0.1
BLAS_SPIN_SECONDS = 0.25  # OpenBLAS's workers spin after a call, and would slow whoever is next


@dataclass(frozen=True)
class Comparison:
    name: str
    operations: int
    ours: list[float]
    theirs: list[float]
    target: float

    @property
    def ratio(self) -> float:
        return median_ratio(self.theirs, self.ours)

    def __str__(self) -> str:
        rates = (self.operations / median(times) / 1e9 for times in (self.ours, self.theirs))
        result = verdict(self.ratio >= self.target)
        figures = "".join(f"{rate:10.1f}" for rate in rates)
        return f"{self.name:<34}{figures}{self.ratio:9.2f}{self.target:8.1f}  {result}"


def timed_bursts(
    calls: Mapping[str, Callable[[], object]], rounds: int, pause: float = 0
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()  # to warm up
            times[name].append(seconds(call, BURST_SECONDS))
            time.sleep(pause)
    return times


def activations(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, columns), np.float32)


def one_row(rounds: int) -> Iterator[Comparison]:
    product = partial(skainet.matmul, activations(1, SIDE), random_weight("Q4_K", (SIDE, SIDE)))
    calls = {name: partial(product, backend=name) for name in ("native", "numpy")}
    times = timed_bursts(calls, rounds, BLAS_SPIN_SECONDS)
    yield Comparison("Q4_K, one row, against numpy", 2 * SIDE**2, *times.values(), target=12)


def dense(rounds: int) -> Iterator[Comparison]:
    for side in (256, 512, 1024):
        x, weight = activations(side, side), activations(side, side)
        calls = {
            "native": partial(skainet.matmul, x, weight, backend="native"),
            "BLAS": partial(np.matmul, x, weight.T),
        }
        times = timed_bursts(calls, rounds, BLAS_SPIN_SECONDS)
        yield Comparison(f"F32, {side} cubed, against BLAS", 2 * side**3, *times.values(), 0.9)


def prefill(rounds: int) -> Iterator[Comparison]:
    (native,) = (status for status in skainet.registry().statuses() if status.name == "native")
    x = activations(PREFILL_ROWS, SIDE)
    calls = {
        name: partial(skainet.matmul, x, random_weight(name, (SIDE, SIDE)), backend="native")
        for name in native.encodings
    }
    times = timed_bursts(calls, rounds)
    for name in (name for name in times if name != "Q4_K"):
        title = f"{name}, {PREFILL_ROWS} rows, against Q4_K"
        yield Comparison(title, 2 * PREFILL_ROWS * SIDE**2, times[name], times["Q4_K"], 0.7)


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if "OPENBLAS_CORETYPE" in os.environ:
        parser.error("OPENBLAS_CORETYPE is set, so BLAS may not be at its best; see --help")

    threads = thread_count(None)
    threadpoolctl.threadpool_limits(threads)
    kernels = [pool.get("architecture") for pool in threadpoolctl.threadpool_info()]
    build = skainet.registry().chain("native")[0].instruction_set()
    print(f"native on {build}, BLAS on {kernels}, {threads} threads; rates in GOPS")
    print(f"{'':<34}{'native':>10}{'other':>10}{'ratio':>9}{'target':>8}")
    missed = False
    for measure in (one_row, dense, prefill):
        for comparison in measure(rounds):
            print(comparison, flush=True)
            missed |= comparison.ratio < comparison.target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
