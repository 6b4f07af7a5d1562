"""What speculation gains on prompts that copy and costs on open ones, end to end.

    python benchmarks/prompt_lookup.py HuggingFaceTB/SmolLM2-135M-Instruct

It exits with 1 unless copying is at least twice as fast and open prompts at most 3% slower.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import skainet
from peers.drivers import PROMPTS
from support.command_line import parser_for, verdict
from support.rounds import interleave, median_ratio

LEAST_SPEEDUP = {"copy": 2.0, "open": 1 / 1.03}


def speedup(model: skainet.Model, case: dict[str, Any], rounds: int) -> float:
    """The time without speculation over the time with it. Every run must give the same tokens."""
    call = partial(model.generate if case["raw"] else model.chat, case["prompt"], temperature=0)
    answers = []

    def timed(speculate: bool, _round: int) -> float:
        model.clear_cache()
        start = time.perf_counter()
        answers.append(call(max_tokens=case["max_tokens"], speculate=speculate))
        return time.perf_counter() - start

    drafted, plain = interleave((True, False), rounds, timed)
    if any(answer.tokens != answers[0].tokens for answer in answers):
        sys.exit("Speculation changed the text.")
    return median_ratio(plain, drafted)


def main() -> None:
    parser = parser_for(__doc__)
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
            print(f"{case['kind']}  {ratio:.2f} times  {verdict(is_met)}  {case['prompt'][:40]!r}")
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
