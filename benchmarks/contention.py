"""What too many threads and a busy neighbour cost, and whether an idle model uses the CPU.

    python benchmarks/contention.py model.gguf

With one busy process on n cores, a fair scheduler leaves n threads n / (n + 1) of the machine. The
target is to lose at most 1.5 times what the lost CPU explains.
"""

import subprocess
import sys
import time
from collections import defaultdict
from statistics import median

import skainet
from peers.drivers import random_ids, seconds
from support.command_line import parser_for


def times(model: skainet.Model) -> tuple[float, float]:
    """Seconds for a prefill, and for a decode."""
    prefill = seconds(lambda: model.generate(random_ids(256), max_tokens=1))
    options = {"max_tokens": 32, "ignore_eos": True, "speculate": False, "temperature": 0}
    return prefill, seconds(lambda: model.generate(random_ids(1), **options))


def times_beside_a_busy_process(model: skainet.Model) -> tuple[float, float]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            return times(model)
        finally:
            neighbour.kill()


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    model = skainet.load(args.model, context=1024)
    crowded = skainet.load(args.model, context=1024, threads=4 * model.threads)
    costs = defaultdict(list)
    for _ in range(args.rounds):
        alone = times(model)
        trials = {
            "four times the threads": times(crowded),
            "a busy neighbour": times_beside_a_busy_process(model),
        }
        for name, trial in trials.items():
            for phase, slow, usual in zip(("prefill", "decode"), trial, alone, strict=True):
                costs[name, phase].append(slow / usual)
    for (name, phase), values in costs.items():
        explained = (model.threads + 1) / model.threads if "neighbour" in name else 1
        cost = median(values)
        print(f"{name}, {phase}: {cost:.2f} times the time; lost CPU explains {explained:.2f}")
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(1)
    print(f"idle: {1000 * (time.process_time() - before):.2f} ms of CPU in a second")


if __name__ == "__main__":
    main()
