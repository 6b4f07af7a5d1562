"""Decoding after a long prompt with the 8-bit cache, against each peer's cache types, interleaved.

    python benchmarks/long_context.py model.gguf FOLDER --peer llama.cpp=PATH --peer ik=PATH

A peer is llama.cpp's llama-completion or ik_llama.cpp's llama-cli. Every contender reads the prompt
once and keeps its cache in FOLDER, so only the first run is slow. It exits with 1 below the target.
"""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import skainet
from peers.drivers import SAMPLING
from support.command_line import parser_for

TARGET = 1.7
GENERATED = 48
OURS = "skainet Q8_0"
PEER_CACHES = ("f16", "q8_0")
"""The cache types to try. Those with fewer bits change the text more than ours."""


def write_prompt(args: argparse.Namespace) -> None:
    with skainet.load(args.model, context=256) as model:
        ids = model.tokenizer.encode("\n".join(topics.values()))
        args.prompt.write_text(model.tokenizer.decode(ids[1 : args.tokens]), "utf-8")


def our_rate(args: argparse.Namespace, kv_type: str) -> float:
    settings = {"context": args.tokens + 512, "threads": args.threads, "kv_type": kv_type}
    with skainet.load(args.model, prefix_store=args.folder / "skainet", **settings) as model:
        options = {"ignore_eos": True, "speculate": False, **SAMPLING}
        prompt = model.tokenizer.encode(args.prompt.read_text("utf-8"))
        model.generate(prompt, max_tokens=1, **options)
        start = time.perf_counter()  # the prompt is cached, so each token is one step
        model.generate(prompt, max_tokens=GENERATED, **options)
        return GENERATED / (time.perf_counter() - start)


def peer_rate(args: argparse.Namespace, cache: Path, *command: object) -> float:
    words = [*command, "-m", args.model, "-f", args.prompt, "--no-escape", "--ignore-eos"]
    words += ["-c", args.tokens + 512, "-t", args.threads, "-n", GENERATED, "--prompt-cache", cache]
    words += ["--prompt-cache-ro"] if cache.exists() else []
    done = subprocess.run(
        list(map(str, words)), input="", capture_output=True, cwd=args.folder, errors="replace"
    )
    rates = re.findall(r"(?<!prompt) eval time.* ([\d.]+) tokens per second", done.stderr)
    if not rates:
        sys.exit(f"{command[0]} failed: {done.stderr[-300:]}")
    return float(rates[-1])


def contenders(args: argparse.Namespace) -> dict[str, Callable[[], float]]:
    found = {f"skainet {name}": partial(our_rate, args, name) for name in ("Q8_0", "F16")}
    for name, binary in (given.split("=") for given in args.peer):
        usage = subprocess.run([binary, "--help"], capture_output=True, text=True).stdout
        for kind in PEER_CACHES:
            cache = args.folder / f"{name}-{kind}.bin"
            for mode in (["-rtr"], []) if "-rtr" in usage else (["-no-cnv"],):
                flags = ["-ctk", kind, "-ctv", kind, *mode]
                found[" ".join([name, *flags])] = partial(peer_rate, args, cache, binary, *flags)
    return {name: call for name, call in found.items() if re.search(args.only, name)}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=lambda text: Path(text).absolute())
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--peer", action="append", required=True, metavar="NAME=PATH")
    parser.add_argument("--only", default="", help="a regular expression for the contenders")
    parser.add_argument("--tokens", type=int, default=16_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.folder = args.folder / f"{args.model.stem}-{args.tokens}"
    args.folder.mkdir(parents=True, exist_ok=True)
    args.prompt = args.folder / "prompt.txt"
    write_prompt(args)
    calls = contenders(args)
    rounds = [{name: call() for name, call in calls.items()} for _ in range(args.rounds)]
    rates = {name: median(each[name] for each in rounds) for name in calls}
    for name, rate in rates.items():
        print(f"{name:40} {rate:6.1f} tokens a second")
    best = max((name for name in rates if not name.startswith("skainet")), key=rates.__getitem__)
    lead = median(each[OURS] / each[best] for each in rounds)
    print(f"{lead:.2f} times {best}; the target is {TARGET}")
    sys.exit(lead < TARGET)


if __name__ == "__main__":
    main()
