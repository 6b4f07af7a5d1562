"""The paths around the kernels: start-up, tokenizing, sampling, constraints and streaming.

python benchmarks/overheads.py model.gguf
"""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Any

import skainet
from peers.drivers import seconds
from support.command_line import parser_for

PROMPT = "Once upon a time"
SCHEMA = {"type": "string", "minLength": 1000}
SETTINGS: dict[str, dict[str, Any]] = {
    "top-p": {"temperature": 0.8, "top_p": 0.9, "top_k": 0, "min_p": 0},
    "no truncation": {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0},
    "penalties": {"temperature": 0.8, "repetition_penalty": 1.1, "frequency_penalty": 0.2},
    "schema": {"temperature": 0.8, "json_schema": SCHEMA, "ignore_eos": False},
}


def seconds_per_token(complete: Callable[[], skainet.Completion]) -> float:
    start = time.perf_counter()
    count = len(complete().tokens)
    return (time.perf_counter() - start) / count


def decoding_costs(model: skainet.Model, rounds: int) -> dict[str, float]:
    """The time of each way to decode over that of the greedy runs before and after it."""
    usual: dict[str, Any] = {
        "max_tokens": 24,
        "ignore_eos": True,
        "speculate": False,
        "temperature": 0,
    }

    def streamed() -> skainet.Completion:
        stream = model.stream(PROMPT, **usual)
        for _ in stream:
            pass
        return stream.completion

    def generating(settings: dict[str, Any]) -> Callable[[], skainet.Completion]:
        return lambda: model.generate(PROMPT, **(usual | settings))

    ways = {name: generating(settings) for name, settings in SETTINGS.items()}
    ways["streaming"] = streamed
    for way in ways.values():
        way()
    ratios = defaultdict(list)
    before = seconds_per_token(generating({}))
    for _ in range(rounds):
        for name, way in ways.items():
            cost, after = seconds_per_token(way), seconds_per_token(generating({}))
            ratios[name].append(2 * cost / (before + after))
            before = after
    return {name: median(values) for name, values in ratios.items()}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    commands = {
        "import skainet": [sys.executable, "-c", "import skainet"],
        "skainet --help": [str(Path(sys.executable).with_name("skainet")), "--help"],
    }
    for name, command in commands.items():
        taken = seconds(lambda command=command: subprocess.check_output(command))
        print(f"{name}: {1000 * taken:.0f} ms")
    print(f"load: {seconds(lambda: skainet.load(args.model).close(), 0):.2f} s")
    with skainet.load(args.model, context=1024) as model:
        text = ("\n".join(topics.values()) * 3)[:1_000_000]
        print(f"tokenizing 1 MB: {1000 * seconds(lambda: model.tokenizer.encode(text)):.0f} ms")
        for name, ratio in decoding_costs(model, args.rounds).items():
            print(f"{name}: {ratio:.3f} times the time of greedy decoding")


if __name__ == "__main__":
    main()
