"""Projects a decode step onto many cores, from the tasks of one step. It is a count, not a timing.

    python benchmarks/many_cores.py MODEL [--depth 512] [--sequences 1]

The step is split as it would be for each number of threads, and its tasks are run and timed on one.
What would run on one thread is serial: a job of one task, and Python between two steps. The
projection gives each job the time of its busiest thread, and a barrier. It leaves out the memory
bus, which on most machines limits decoding long before this does. Keep the machine idle.
"""

import heapq
import random
import time
from collections import defaultdict
from itertools import pairwise
from statistics import median
from types import SimpleNamespace
from unittest import mock

import numpy as np

import skainet
from peers.drivers import SAMPLING
from skainet_backend_native import NativeProvider
from support.command_line import parser_for

CORES = (8, 16, 64)
BARRIER_NS = 1000  # an assumption: a few cache lines' trips across a large chip
TASK_VALUES = (512, 2048, 8192)  # the sizes of row-wise tasks among which the tuner chooses
MAX_SERIAL_SHARE = 0.01
Jobs = list[list[float]]
"""The nanoseconds of each task of each job of a kernel."""


def decode(path: str, depth: int, n_sequences: int):
    """A model that has just decoded, its runner and kernels, and the time between its steps."""
    compiled, compile_run = [], NativeProvider.compile

    def compile_and_keep(provider, run, kernels, memory):
        compiled.append((compile_run(provider, run, kernels, memory), kernels))
        return compiled[-1][0]

    with mock.patch.object(NativeProvider, "compile", compile_and_keep):
        model = skainet.load(path, context=depth + 128, cache_tokens=n_sequences * (depth + 128))
    ((runner, kernels),) = compiled
    prompts = [random.choices(range(1000, 30000), k=depth) for _ in range(n_sequences)]
    spans, program = [], runner._program

    def timed_run(*arguments):
        start = time.perf_counter_ns()
        program.run(*arguments)
        spans.append((start, time.perf_counter_ns()))

    with mock.patch.object(runner, "_program", SimpleNamespace(run=timed_run)):
        model.generate_batch(prompts, max_tokens=120, ignore_eos=True, speculate=False, **SAMPLING)
    between = median(start - end for (_, end), (start, _) in pairwise(spans))
    return model, runner, kernels, between


def timed_tasks(runner, threads: int, task_values: int) -> list[Jobs]:
    """Each task's median over a few repeats of the step."""
    repeats = [runner.time_tasks(threads, task_values=task_values) for _ in range(3)]
    return [
        [np.median(job, axis=0).tolist() for job in zip(*kernel, strict=True)]
        for kernel in zip(*repeats, strict=True)
    ]


def projected_ns(jobs: Jobs, cores: int) -> float:
    total = 0.0
    for tasks in jobs:
        loads = [0.0] * cores
        for nanoseconds in tasks:  # each goes to the thread that is free first
            heapq.heapreplace(loads, loads[0] + nanoseconds)
        total += max(loads) + (BARRIER_NS if len(tasks) > 1 else 0)
    return total


def serial_ns(jobs: Jobs) -> float:
    return sum(tasks[0] for tasks in jobs if len(tasks) == 1)


def work_ns(jobs: Jobs) -> float:
    return sum(map(sum, jobs))


def print_kernels(names: list[str], kernels: list[Jobs], between: float) -> None:
    by_name: dict[str, Jobs] = defaultdict(list)
    for name, jobs in zip(names, kernels, strict=True):
        by_name[name] += jobs
    print(f"{'kernel':<26}{'jobs':>6}{'tasks a job':>16}{'work, us':>12}{'serial, us':>12}")
    for name, jobs in by_name.items():
        tasks = f"{min(map(len, jobs))} to {max(map(len, jobs))}"
        times = f"{work_ns(jobs) / 1e3:12.1f}{serial_ns(jobs) / 1e3:12.1f}"
        print(f"{name:<26}{len(jobs):6}{tasks:>16}{times}")
    print(f"{'Python between steps':<48}{between / 1e3:12.1f}{between / 1e3:12.1f}\n")


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("model")
    parser.add_argument("--depth", type=int, default=512, help="tokens in the cache")
    parser.add_argument("--sequences", type=int, default=1)
    args = parser.parse_args()
    model, runner, kernels, between = decode(args.model, args.depth, args.sequences)
    lines, shares = [], []
    with model:
        for cores in CORES:
            splits = [timed_tasks(runner, cores, values) for values in TASK_VALUES]
            steps = [[job for jobs in split for job in jobs] for split in splits]
            best = min(range(len(steps)), key=lambda i: projected_ns(steps[i], cores))
            work = work_ns(steps[best]) + between
            shares.append((serial_ns(steps[best]) + between) / work)
            speedup = work / (projected_ns(steps[best], cores) + between)
            lines.append(
                f"{cores:3} cores: serial share {shares[-1]:.2%}, {speedup:.1f} times one core"
            )
    print(f"One step, split for {CORES[-1]} threads:")
    print_kernels([kernel.name for kernel in kernels], splits[best], between)
    print("A projection, with unlimited memory bandwidth:", *lines, sep="\n")
    return int(max(shares) > MAX_SERIAL_SHARE)


if __name__ == "__main__":
    raise SystemExit(main())
