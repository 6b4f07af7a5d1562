"""What a prediction head gains with three drafts at 80% acceptance, and costs if always wrong.

    python benchmarks/shaped_families.py qwen35_mtp qwen35-0.8b.gguf
    python benchmarks/shaped_families.py qwen35_4b_mtp qwen35-4b.gguf
    python benchmarks/prediction_head.py qwen35-0.8b.gguf qwen35-4b.gguf

The weights are random, so the acceptance is scripted. The model writes a text that never repeats
itself. The head does all its work, and then its best token is replaced by the right one or a wrong
one, always with the same confidence. The baseline is the same file, loaded with draft=False.
It exits with 1 unless every "must" holds.
"""

import random
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np

import skainet
from skainet.engine.generation import Generation
from skainet.engine.speculation.prediction_head import PredictionHead
from support.command_line import parser_for, verdict
from support.rounds import in_turn
from support.scripted import scripted

TARGETS = {0.8: (1.7, 2.1), 0.0: (0.97, 0.99)}
"""By acceptance, the speed that the head must give, and the goal."""
DEPTH = 3
N_PROMPT = 128
WRONG = 999


def right_guesses(acceptance: float, rng: random.Random) -> Iterator[bool]:
    """Whether each guess is right: at random, but in exactly that share of every twenty."""
    while True:
        yield from rng.sample([n < 20 * acceptance for n in range(20)], 20)


@contextmanager
def scripted_head(text: Sequence[int], is_right: Iterator[bool]) -> Iterator[None]:
    """Meanwhile, a head guesses up to `DEPTH` tokens of `text`, which begins with the prompt."""
    predict = PredictionHead._predict

    def guess(head: PredictionHead, tokens: Mapping[Generation, int], origins: Any) -> Any:
        wanted = {
            j: t for j, t in tokens.items() if origins[j].position < len(j.tokens) + DEPTH - 1
        }
        jobs = predict(head, wanted, origins)
        assert head.shortlist
        for row, job in enumerate(jobs):
            token = text[origins[job].position + 1] if next(is_right) else WRONG
            head.shortlist.admit(np.array([token]))
            head.results["top_ids"][row, 0] = head.shortlist._rows[token]
            head.results["top_logits"][row] = 0
            head.results["top_logits"][row, 0] = 5.5  # a confidence of 0.8 beside 63 zeros
        return jobs

    with patch.object(PredictionHead, "_predict", guess):
        yield


def seconds(model: skainet.Model, text: list[int], **options: Any) -> tuple[float, float]:
    """The time until the first token, and from then until the last."""
    model.clear_cache()
    prompt, answer = text[:N_PROMPT], text[N_PROMPT:]
    with scripted(answer):
        start = time.perf_counter()
        stream = model.stream(prompt, max_tokens=len(answer), temperature=0, **options)
        times = [time.perf_counter() for _ in stream]
    return times[0] - start, times[-1] - times[0]


def compare(path: str, acceptance: float, n_tokens: int, rounds: int) -> tuple[float, float]:
    """The speed of prefill and of decoding with the head over that without: medians over pairs."""
    rng, ratios = random.Random(0), []
    with skainet.load(path) as drafting, skainet.load(path, draft=False) as plain:
        for number in range(rounds + 1):  # the first only warms up
            text = rng.sample(range(1000, 30000), N_PROMPT + (n_tokens if number else 24))
            runs = {}
            for model in in_turn((drafting, plain), number):
                with scripted_head(text, right_guesses(acceptance, rng)):
                    runs[model] = seconds(model, text, speculate=model is drafting)
            ratios.append(np.divide(runs[plain], runs[drafting]))
    prefill, decode = (median(each) for each in zip(*ratios[1:], strict=True))
    return prefill, decode


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    misses = 0
    for path in arguments.models:
        for acceptance, (must, goal) in TARGETS.items():
            prefill, decode = compare(path, acceptance, arguments.tokens, arguments.rounds)
            misses += decode < must
            print(
                f"{path} at {acceptance:.0%}: {decode:.3f} times (must {must}, goal {goal}) "
                f"{verdict(decode >= must)}; prefill {prefill:.2f} times",
                flush=True,
            )
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
