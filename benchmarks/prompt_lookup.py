"""What speculation gains on prompts that copy and costs on open ones, end to end.

    python benchmarks/prompt_lookup.py HuggingFaceTB/SmolLM2-135M-Instruct

It exits with 1 unless copying is at least twice as fast and open prompts at most 3% slower.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import skainet
from peers.drivers import PROMPTS

LEAST_SPEEDUP = {"copy": 2.0, "open": 1 / 1.03}


def timed(model: skainet.Model, case: dict[str, Any], speculate: bool) -> tuple[float, list[int]]:
    model.clear_cache()
    call = model.generate if case["raw"] else model.chat
    start = time.perf_counter()
    answer = call(case["prompt"], max_tokens=case["max_tokens"], temperature=0, speculate=speculate)
    return time.perf_counter() - start, answer.tokens


def speedup(model: skainet.Model, case: dict[str, Any], rounds: int) -> float:
    """The median over pairs of runs, which take turns at going first."""
    ratios = []
    for number in range(rounds):
        order = (False, True) if number % 2 else (True, False)
        runs = {speculate: timed(model, case, speculate) for speculate in order}
        if runs[True][1] != runs[False][1]:
            sys.exit("Speculation changed the text.")
        ratios.append(runs[False][0] / runs[True][0])
    return median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--draft")
    parser.add_argument("--prompts", type=Path, default=PROMPTS)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    misses = 0
    with skainet.load(arguments.model, draft=arguments.draft) as model:
        model.generate("Hello", max_tokens=16, ignore_eos=True)
        for case in json.loads(arguments.prompts.read_text(encoding="utf-8-sig")):
            ratio = speedup(model, case, arguments.rounds)
            is_met = ratio >= LEAST_SPEEDUP[case["kind"]]
            misses += not is_met
            verdict = "ok" if is_met else "MISSED"
            print(f"{case['kind']}  {ratio:.2f} times  {verdict}  {case['prompt'][:40]!r}")
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
