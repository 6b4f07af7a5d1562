"""Decodes the synthetic model over the real runtime, perhaps with a planted fault, and reports.

    python harness.py MODEL [TRACE_FILE] [--fault NAME] [--backend NAME] [--steps N]

It runs as a process of its own, so that resident sizes are not lost among the test runner's.
"""

import argparse
import ctypes
import json

import numpy as np
import psutil

import skainet
from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
from skainet.backends import Runner
from skainet.runtime.memory import commit, reserve
from skainet.runtime.program import Segment

PROMPT = list(range(16))
CONTEXT = 1056
WARM_UP = 50
_kept = []


def _keep(nbytes):
    _kept.append(reserve(nbytes, "planted"))
    commit(_kept[-1])


IN_EACH_STEP = {
    "leak": lambda: _keep(4096),
    "untraced leak": lambda: _kept.append(np.ones(4096, np.uint8)),
    "temporary": lambda: reserve(4096, "planted"),
    "malloc": lambda: np.empty(4096, np.uint8),
}
AT_LOAD = {
    "unplanned buffer": lambda: _keep(6_000_000),
    "untraced buffer": lambda: _kept.append(np.ones(6_000_000, np.uint8)),
}


class WatchedRunner(Runner):
    """Plants a fault inside each step, and counts the step's calls of malloc if it can."""

    def __init__(self, runner, fault, counter):
        self.runner, self.fault, self.counter = runner, fault, counter

    def __call__(self, clock):
        before = self.counter.value
        self.fault()
        self.runner(clock)
        self.counter.in_steps += self.counter.value - before

    def tune(self):
        self.runner.tune()

    def close(self):
        self.runner.close()


class _Counter(ctypes.c_long):
    in_steps = 0


def _watch_providers(fault, counter):
    def watching(compile_run):
        def compile_watched(*arguments):
            AT_LOAD.get(fault, tuple)()
            return WatchedRunner(compile_run(*arguments), IN_EACH_STEP.get(fault, tuple), counter)

        return compile_watched

    for provider in skainet.registry().available():
        provider.compile = watching(provider.compile)


def decode(program, steps):
    """Prefill, and then greedy steps; gives the number of each step once it has run."""
    tables = {None: np.arange(CONTEXT // 32, dtype=np.int32)}
    tokens, start = PROMPT, 0
    for number in range(steps + 1):
        program.run([Segment(tokens, start, 1, tables)])
        assert np.isfinite(program.results["totals"][0, 0])
        tokens, start = [int(program.results["top_ids"][0, 0])], start + len(tokens)
        yield number


def traced_run(options):
    _watch_providers(options.fault, _Counter())
    trace = skainet.Trace(capacity=120_000)
    prepared = prepare(options.model, backend=options.backend, context=CONTEXT, trace=trace)
    warm_up = min(WARM_UP, options.steps - 1)
    process = psutil.Process()
    resident = {"before": process.memory_info().rss}
    program, _ = allocate(prepared)
    for number in decode(program, options.steps):
        if number in (warm_up, options.steps):
            resident["warm" if number == warm_up else "last"] = process.memory_info().rss
    trace.save(options.trace_file)
    events = [event for event in trace.events if (event.step or 0) >= warm_up]
    steps = [event for event in events if event.kind == "phase"]
    return {
        "planned": prepared.plan.model_bytes,
        "resident": resident,
        "live": {"warm": steps[0].live_bytes, "last": steps[-1].live_bytes},
        "warm_steps": len(steps),
        "dropped": trace.dropped,
        "allocations": sum(e.kind == "allocation" and e.scope == "forward" for e in events),
        "adapters": sum(event.kind == "adapter" for event in events),
    }


def counted_run(options):
    """Needs count_mallocs.c in LD_PRELOAD. No trace is involved."""
    counter = _Counter.in_dll(ctypes.CDLL(None), "malloc_calls")
    _watch_providers(options.fault, counter)
    program, _ = allocate(prepare(options.model, backend=options.backend, context=CONTEXT))
    for number in decode(program, options.steps):
        if number == 0:
            counter.in_steps = 0
    return {"in_steps": counter.in_steps, "in_all": counter.value}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("trace_file", nargs="?", help="Without it, calls of malloc are counted.")
    parser.add_argument("--fault", choices=[*IN_EACH_STEP, *AT_LOAD])
    parser.add_argument("--backend", default="native")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    print(json.dumps(traced_run(options) if options.trace_file else counted_run(options)))
