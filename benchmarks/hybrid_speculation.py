"""What prompt lookup gains on a hybrid of realistic size, on the prompts that copy.

    python benchmarks/shaped_families.py qwen35 qwen35.gguf
    python benchmarks/hybrid_speculation.py qwen35.gguf

Random weights cannot copy. So a real model, the author, answers each prompt once, and the hybrid
is scripted to write that answer, with its slips and its own words. Reading the prompt is part of
the time. It exits with 1 unless every prompt is answered at least twice as fast.
"""

import json
import sys
import time

import skainet
from peers.drivers import PROMPTS
from support.command_line import parser_for, verdict
from support.rounds import interleave, median_ratio
from support.scripted import scripted

MUST, GOAL = 2.0, 3.0


def seconds(model: skainet.Model, prompt: str, answer: list[int], speculate: bool) -> float:
    model.clear_cache()
    start = time.perf_counter()
    with scripted(answer):
        written = model.generate(prompt, max_tokens=len(answer), temperature=0, speculate=speculate)
    assert written.tokens == answer
    return time.perf_counter() - start


def speedup(model: skainet.Model, prompt: str, answer: list[int], rounds: int) -> float:
    """The time without speculation over the time with it."""
    drafted, plain = interleave(
        (True, False), rounds, lambda speculate, _: seconds(model, prompt, answer, speculate)
    )
    return median_ratio(plain, drafted)


def main() -> None:
    parser = parser_for(__doc__)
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
                result = f"{ratio:.2f} times  {verdict(ratio >= MUST)}"
                print(f"{result}  {len(answer)} tokens  {case['prompt'][:40]!r}")
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
