"""What prompt lookup gains on a hybrid of realistic size, on the prompts that copy.

    python benchmarks/shaped_families.py qwen35 qwen35.gguf
    python benchmarks/hybrid_speculation.py qwen35.gguf

Random weights cannot copy. So a real model, the author, answers each prompt once, and the hybrid
is scripted to write that answer, with its slips and its own words. Reading the prompt is part of
the time. It exits with 1 unless every prompt is answered at least twice as fast.
"""

import argparse
import json
import sys
import time
from statistics import median

import skainet
from peers.drivers import PROMPTS
from scripted import scripted

MUST, GOAL = 2.0, 3.0


def seconds(model: skainet.Model, prompt: str, answer: list[int], speculate: bool) -> float:
    model.clear_cache()
    start = time.perf_counter()
    with scripted(answer):
        written = model.generate(prompt, max_tokens=len(answer), temperature=0, speculate=speculate)
    assert written.tokens == answer
    return time.perf_counter() - start


def speedup(model: skainet.Model, prompt: str, answer: list[int], rounds: int) -> float:
    """The median over pairs of runs, which take turns at going first."""
    ratios = []
    for number in range(rounds):
        order = (False, True) if number % 2 else (True, False)
        runs = {speculate: seconds(model, prompt, answer, speculate) for speculate in order}
        ratios.append(runs[False] / runs[True])
    return median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--author", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    cases = [case for case in json.loads(PROMPTS.read_bytes()) if case["kind"] == "copy"]
    with skainet.load(arguments.author) as author:
        for case in cases:
            call = author.generate if case["raw"] else author.chat
            case["answer"] = call(case["prompt"], max_tokens=case["max_tokens"], temperature=0).text
    misses = 0
    for path in arguments.models:
        print(f"{path}: must {MUST}, goal {GOAL}")
        with skainet.load(path) as model:
            model.generate("Hello", max_tokens=16, ignore_eos=True)
            for case in cases:
                answer = model.tokenizer.encode(case["answer"], add_bos=False)
                ratio = speedup(model, case["prompt"], answer, arguments.rounds)
                misses += ratio < MUST
                verdict = "MISSED" if ratio < MUST else "ok"
                print(
                    f"{ratio:.2f} times  {verdict}  {len(answer)} tokens  {case['prompt'][:40]!r}"
                )
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
