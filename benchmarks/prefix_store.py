"""The first token after a restart, with the prompt in the prefix store, over reading the prompt.

    python benchmarks/prefix_store.py MODEL [--tokens 8000] [--rounds 3]

Each time is taken in a new process, from the call to its first token; the load is shown beside it.
The stored prompt ends in another question. It exits with 1 unless the store is 20 times as fast;
the goal is 50.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import NamedTuple

import skainet
from support.command_line import parser_for

MUST, GOAL = 20, 50
QUESTION_TOKENS = 16


class Timing(NamedTuple):
    load_seconds: float
    seconds: float
    cached_tokens: int
    logprob: float


def first_token(source: str, n_tokens: int, question: int, store: str | None) -> Timing:
    started = time.perf_counter()
    with skainet.load(source, prefix_store=store) as model:
        load_seconds = time.perf_counter() - started
        ids = range(100, model.n_vocab // 2)
        prompt = random.Random("system").choices(ids, k=n_tokens - QUESTION_TOKENS)
        prompt += random.Random(question).choices(ids, k=QUESTION_TOKENS)
        started = time.perf_counter()
        answer = model.generate(prompt, max_tokens=1, temperature=0, logprobs=0, ignore_eos=True)
        seconds = time.perf_counter() - started
    assert answer.logprobs
    return Timing(load_seconds, seconds, answer.usage.cached_tokens, answer.logprobs[0].logprob)


def after_restart(source: str, n_tokens: int, question: int, store: str | None) -> Timing:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(first_token, source, n_tokens, question, store).result()


def show(name: str, timing: Timing) -> None:
    load_seconds, seconds, cached_tokens, _ = timing
    print(
        f"{name:9} {seconds:7.3f} s, {cached_tokens} cached, after a load of {load_seconds:.2f} s"
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=8000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as store:
        show("storing", after_restart(arguments.model, arguments.tokens, 0, store))
        for question in range(1, arguments.rounds + 1):
            read = after_restart(arguments.model, arguments.tokens, question, None)
            restored = after_restart(arguments.model, arguments.tokens, question, store)
            show("reading", read)
            show("restoring", restored)
            if read.logprob != restored.logprob:
                sys.exit("The store changed the result.")
            ratios.append(read.seconds / restored.seconds)
    print(f"{median(ratios):.1f} times as fast (must {MUST}, goal {GOAL})")
    sys.exit(median(ratios) < MUST)


if __name__ == "__main__":
    main()
