"""Measures `skainet serve` against llama.cpp's server and the Python API, or soaks it.

    python benchmarks/serving.py model.gguf                        each dialect against the API
    python benchmarks/serving.py model.gguf --llama-server PATH    8 clients against llama-server
    python benchmarks/serving.py a.gguf b.gguf c.gguf --soak 90    under a cap that holds two

Rates are generated tokens over the time from the first request to the last token, streamed.
Speculation is off, so every token costs a step. Keep the machine idle meanwhile.
"""

import argparse
import contextlib
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import skainet
from support.command_line import parser_for
from support.rounds import interleave
from support.servers import COMPLETIONS, PATHS, PLAIN, Server, skainet_server, started
from support.soak import soak

CLIENTS = 8
WORDS = ("the", "of", "and", "to", "in", "is", "it", "on", "we", "by", "at", "or")  # a token each

Generate = Callable[[str, int], int]
"""Takes a prompt and max_tokens, and gives the number of tokens generated."""


def llama_server(args: argparse.Namespace) -> contextlib.AbstractContextManager[Server]:
    sizes = ["-t", args.threads, "-np", CLIENTS, "-c", CLIENTS * (args.prompt + args.tokens + 64)]
    return started(args.llama_server, "-m", *args.models, *sizes, "--offline", "--no-ui", "-lv", 1)


def rate(generate: Generate, n_clients: int, n_prompt: int, n_tokens: int) -> float:
    """Tokens a second over all clients. The prompts are new, so that no cache has them."""
    prompts = [" ".join(random.choices(WORDS, k=n_prompt)) for _ in range(n_clients)]
    with ThreadPoolExecutor(n_clients) as clients:
        start = time.perf_counter()
        total = sum(clients.map(generate, prompts, [n_tokens] * n_clients))
        return total / (time.perf_counter() - start)


def duel(
    args: argparse.Namespace, n_clients: int, target: float, sides: dict[str, Generate]
) -> None:
    """Print both sides' rates and their ratio."""
    for generate in sides.values():
        rate(generate, n_clients, args.prompt, 4)
    rates = interleave(
        list(sides),
        args.rounds,
        lambda name, _: rate(sides[name], n_clients, args.prompt, args.tokens),
    )
    ratios = [mine / other for mine, other in zip(*rates, strict=True)]
    print(
        f"{n_clients} at once, tokens/s:",
        ", ".join(f"{name} {median(each):.1f}" for name, each in zip(sides, rates, strict=True)),
        f"- ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), target {target}",
    )


def against_the_api(args: argparse.Namespace) -> None:
    def in_process(path: str, prompt: str, max_tokens: int) -> int:
        stream = model.stream if path == COMPLETIONS else model.stream_chat
        return sum(len(chunk.tokens) for chunk in stream(prompt, max_tokens=max_tokens, **PLAIN))

    with (
        skainet_server(args.models, args.threads) as server,
        skainet.load(*args.models, threads=args.threads) as model,
    ):
        for path in args.paths if model.has_chat_template else [COMPLETIONS]:
            sides = {path: partial(server.generate, path), "Python API": partial(in_process, path)}
            duel(args, 1, 0.95, sides)


def against_llama_server(args: argparse.Namespace) -> None:
    with skainet_server(args.models, args.threads) as server, llama_server(args) as peer:
        sides = {"skainet serve": server, "llama-server": peer}
        duel(args, CLIENTS, 3, {k: partial(v.generate, COMPLETIONS) for k, v in sides.items()})


def main() -> None:
    parser = parser_for(__doc__)
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+")
    add("--paths", nargs="+", choices=PATHS, default=PATHS, metavar="PATH", help="of the dialects")
    add("--llama-server", metavar="PATH")
    add("--soak", type=int, metavar="SECONDS", help="send mixed requests; some disconnect")
    add("--threads", type=int, default=os.cpu_count())
    add("--rounds", type=int, default=4)
    add("--prompt", type=int, default=32, help="tokens in each prompt")
    add("--tokens", type=int, default=128, help="tokens in each answer")
    args = parser.parse_args()
    if len(args.models) > 1 and not args.soak:
        parser.error("only the soak takes several models")
    (soak if args.soak else against_llama_server if args.llama_server else against_the_api)(args)


if __name__ == "__main__":
    main()
