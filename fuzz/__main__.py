"""Fuzz some targets, or all, and print the first input of each kind of fault. Needs Linux.

An input depends on its number alone: `--first N --inputs 1` repeats it.
"""

import argparse
import contextlib
import faulthandler
import io
import itertools
import logging
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from fuzz import harness

HANG_SECONDS = 10
MOST_GROWTH_KB = 300_000
MOST_BYTES = 4 << 30


def give_up(*_):
    raise TimeoutError(f"no answer in {HANG_SECONDS} seconds")


def peak_kb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def try_within_limits(check, seed):
    before = peak_kb()
    signal.alarm(HANG_SECONDS)
    try:
        is_accepted = harness.is_accepted(check, seed)
    finally:
        signal.alarm(0)
    assert peak_kb() - before < MOST_GROWTH_KB, f"input {seed} took {peak_kb() - before:,} kB"
    return is_accepted


def kind_of(fault):
    """Faults of one kind have the same type, and the same last two frames."""
    if isinstance(fault, AssertionError) and fault.__context__:
        fault = fault.__context__  # the refusal whose message is at fault
    frames = traceback.extract_tb(fault.__traceback__)[-2:]
    return type(fault), *((frame.filename, frame.lineno) for frame in frames)


def fuzz(name, seeds, seconds):
    """Run one target for so many seconds of CPU time, and return the number of faults."""
    outcomes, kinds = Counter(), set()
    with tempfile.TemporaryDirectory() as folder, harness.opened(name, Path(folder)) as check:
        end = time.process_time() + seconds
        for seed in itertools.takewhile(lambda _: time.process_time() < end, seeds):
            try:
                outcomes["accepted" if try_within_limits(check, seed) else "refused"] += 1
            except Exception as fault:
                outcomes["faults"] += 1
                if (kind := kind_of(fault)) not in kinds:
                    kinds.add(kind)
                    traceback.print_exception(fault, limit=-3, file=sys.stdout, chain=False)
    counts = ", ".join(f"{outcomes[key]:,} {key}" for key in ("accepted", "refused", "faults"))
    print(f"{name}: {outcomes.total():,} inputs; {counts}", flush=True)
    return outcomes["faults"]


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=", ".join(harness.NAMES))
    parser.add_argument("--seconds", type=float, default=20, help="of CPU time, for each target")
    parser.add_argument("--first", type=int, default=0, help="the number of the first input")
    parser.add_argument("--inputs", type=int, default=10**9, help="the most for each target")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(harness.NAMES):
        parser.error(f"there is no target {min(unknown)}")
    faulthandler.enable()
    signal.signal(signal.SIGALRM, give_up)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    logging.disable()
    seeds = range(options.first, options.first + options.inputs)
    with contextlib.redirect_stderr(io.StringIO()):  # the server's log
        counts = [fuzz(name, seeds, options.seconds) for name in options.targets or harness.NAMES]
    return int(any(counts))


sys.exit(main())
