"""Times the main calls and commands on an input, and on one about ten times as large.

    python benchmarks/scaling.py SMALL.gguf LARGE.gguf

The small file must be a chat model. The exit status is 1 if anything costs more than twice as much
for each unit of the large input as of the small one; a cost that is quadratic would show as ten.
"""

import argparse
import asyncio
import json
import random
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np

import skainet
from peers.drivers import seconds

MAX_GROWTH = 2
TEXT = "\n".join(topics.values())
WORD = "".join(random.Random(0).choices(string.ascii_lowercase, k=500_000))
LINES = [f"{number}. {line.strip()}" for number, line in enumerate(TEXT.splitlines())]
PLAIN = {"ignore_eos": True, "speculate": False}


class Case(NamedTuple):
    name: str
    unit: str
    sizes: tuple[int, int]
    call: Callable[[int], object]


def tenfold(name: str, size: int, unit: str, call: Callable[[int], object]) -> Case:
    return Case(name, unit, (size, 10 * size), call)


def text_cases(model: skainet.Model) -> Iterator[Case]:
    tokenizer, ids = model.tokenizer, model.tokenizer.encode(TEXT)
    chat = [{"role": ("user", "assistant")[i % 2], "content": s} for i, s in enumerate(LINES)]
    yield tenfold("encode", 40_000, "characters", lambda n: tokenizer.encode(TEXT[:n]))
    yield tenfold("encode, one word", 50_000, "characters", lambda n: tokenizer.encode(WORD[:n]))
    yield tenfold("decode", 10_000, "tokens", lambda n: tokenizer.decode(ids[:n]))
    yield tenfold(
        "apply_chat_template", 100, "messages", lambda n: model.apply_chat_template(chat[:n])
    )


def model_cases(model: skainet.Model, encoder: skainet.Model) -> Iterator[Case]:
    ids, weight = model.tokenizer.encode(TEXT), np.ones((1024, 1024), np.float32)

    def answer(n: int) -> dict:
        return {"max_tokens": n, **PLAIN}

    calls = {
        ("generate", 200, "prompt tokens"): lambda n: model.generate(ids[:n], max_tokens=1),
        ("chat", 50, "new tokens"): lambda n: model.chat("Hello", **answer(n)),
        ("stream", 50, "new tokens"): lambda n: list(model.stream("Hello", **answer(n))),
        ("achat", 50, "new tokens"): lambda n: asyncio.run(model.achat("Hello", **answer(n))),
        ("generate_batch", 64, "prompts"): lambda n: model.generate_batch(LINES[:n], **answer(4)),
        ("score", 30, "continuations"): lambda n: model.score(TEXT[:500], LINES[:n]),
        ("choose", 10, "labels"): lambda n: model.choose("Hello", LINES[:n]),
        ("logits", 100, "tokens"): lambda n: model.logits(ids[:n]),
        ("perplexity", 2048, "tokens"): lambda n: model.perplexity(ids[:n]),
        ("embed", 200, "texts"): lambda n: encoder.embed(LINES[:n]),
        ("matmul", 100, "rows"): lambda n: skainet.matmul(weight[:n], weight),
    }
    for label, call in calls.items():
        yield tenfold(*label, lambda n, call=call: (model.clear_cache(), call(n)))


def run(*words: object, lines: list[str] | None = None) -> None:
    command = [sys.executable, "-m", "skainet_cli", *map(str, words)]
    subprocess.run(command, input="\n".join(lines or []).encode(), capture_output=True, check=True)


def file_cases(small: Path, large: Path, folder: Path) -> Iterator[Case]:
    files = {round(path.stat().st_size / 1e6): path for path in (small, large)}
    commands = {
        "inspect": [],
        "plan": [],
        "run": ["Hello", "--raw", "-n1"],
        "bench": ["-p128", "-n16", "-r1"],
        "decode": ["-n50"],
        "race": ["--backend=native", "--encoding=Q8_0"],
        "convert": [folder / "out.gguf", "--quantize=Q4_0"],
    }
    for name, rest in commands.items():

        def call(size: int, name: str = name, rest: list = rest) -> None:
            run(name, files[size], *rest)

        yield Case(f"skainet {name}", "MB of model", (min(files), max(files)), call)


def line_cases(model: Path, encoder: str, folder: Path) -> Iterator[Case]:
    def batch(n: int) -> None:
        prompts, results = folder / "in.jsonl", folder / "out.jsonl"
        prompts.write_text("\n".join(json.dumps({"prompt": line}) for line in LINES[:n]))
        results.unlink(missing_ok=True)
        run("batch", model, prompts, results, "-n4")

    yield tenfold("skainet batch", 100, "lines", batch)
    yield tenfold("skainet chat", 5, "lines", lambda n: run("chat", model, "-n8", lines=LINES[:n]))
    yield tenfold("skainet embed", 200, "lines", lambda n: run("embed", encoder, lines=LINES[:n]))
    yield tenfold(
        "skainet perplexity", 100, "lines", lambda n: run("perplexity", model, "-", lines=LINES[:n])
    )


def growth_of(case: Case) -> float:
    """Prints the case's row."""
    small, large = case.sizes
    # The best of three, as a first call pays for reading the disk or for memory that is new.
    times = [min(seconds(partial(case.call, size), 0) for _ in range(3)) for size in case.sizes]
    growth = times[1] / large / (times[0] / small)
    shown = " | ".join(f"{1000 * time:.{int(time < 0.01)}f}" for time in times)
    print(f"| `{case.name}` | {small:,} and {large:,} {case.unit} | {shown} | {growth:.2f} |")
    return growth


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("small", type=Path)
    parser.add_argument("large", type=Path)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    args = parser.parse_args()
    model, encoder = skainet.load(args.small), skainet.load(args.encoder)
    print("| Call | Inputs | Small, ms | Large, ms | Cost of a unit, large over small |")
    print("|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        cases = chain(
            text_cases(model),
            model_cases(model, encoder),
            file_cases(args.small, args.large, Path(folder)),
            line_cases(args.small, args.encoder, Path(folder)),
        )
        return int(max(map(growth_of, cases)) > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
