"""Measures `skainet serve` against llama.cpp's server and the Python API, or soaks it.

    python benchmarks/serving.py model.gguf --llama-server PATH
    python benchmarks/serving.py small.gguf --soak 2000

Rates are generated tokens over the time from the first request to the last token, streamed.
Speculation is off, so every token costs a step. Keep the machine idle meanwhile.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import psutil

import skainet

HOST = "127.0.0.1"
CLIENTS = 8
PLAIN = {"temperature": 0, "ignore_eos": True, "speculate": False}

Generate = Callable[[list[int], int], int]
"""Takes a prompt and max_tokens, and gives the number of tokens generated."""


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    port: int

    @contextlib.contextmanager
    def request(self, path: str, body: object = None) -> Iterator[http.client.HTTPConnection]:
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=600)) as line:
            content = None if body is None else json.dumps(body).encode()
            line.request(
                "POST" if content else "GET", path, content, {"Content-Type": "application/json"}
            )
            yield line

    def is_healthy(self) -> bool:
        with contextlib.suppress(ConnectionError), self.request("/health") as line:
            return line.getresponse().status == 200
        return False

    def active_requests(self) -> float:
        with self.request("/metrics") as line:
            metrics = line.getresponse().read().decode()
        return float(re.findall(r"^skainet_requests_active (\S+)", metrics, re.M)[0])

    def generate(self, prompt: list[int], max_tokens: int) -> int:
        body = {"prompt": prompt, "max_tokens": max_tokens, **PLAIN}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        with self.request("/v1/completions", body) as line:
            events = line.getresponse().read()
        if not (counts := re.findall(rb'"completion_tokens":\s*(\d+)', events)):
            sys.exit(f"The answer has no usage: {events[-300:]!r}")
        return int(counts[-1])


@contextlib.contextmanager
def started(*command: object) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*map(str, command), "--host", HOST, "--port", str(port)]) as process:
        try:
            server = Server(psutil.Process(process.pid), port)
            while not server.is_healthy():
                if process.poll() is not None:
                    sys.exit(f"{command[0]} did not start.")
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()


def ours(args: argparse.Namespace) -> contextlib.AbstractContextManager[Server]:
    return started(sys.executable, "-m", "skainet_cli", "serve", args.model, "-t", args.threads)


def theirs(args: argparse.Namespace) -> contextlib.AbstractContextManager[Server]:
    sizes = ["-t", args.threads, "-np", CLIENTS, "-c", CLIENTS * (args.prompt + args.tokens + 64)]
    return started(args.llama_server, "-m", args.model, *sizes, "--offline", "--no-ui", "-lv", 1)


def rate(generate: Generate, n_clients: int, n_prompt: int, n_tokens: int) -> float:
    """The prompts are new each time, so that no cache has them."""
    prompts = [random.choices(range(100, 300), k=n_prompt) for _ in range(n_clients)]
    with ThreadPoolExecutor(n_clients) as clients:
        start = time.perf_counter()
        total = sum(clients.map(generate, prompts, [n_tokens] * n_clients))
        return total / (time.perf_counter() - start)


def duel(
    args: argparse.Namespace, n_clients: int, target: float, sides: dict[str, Generate]
) -> None:
    """The two sides take turns to go first."""
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for generate in sides.values():
        rate(generate, n_clients, args.prompt, 4)
    for turn in range(args.rounds):
        for name in reversed(sides) if turn % 2 else sides:
            rates[name].append(rate(sides[name], n_clients, args.prompt, args.tokens))
    ratios = [mine / other for mine, other in zip(*rates.values(), strict=True)]
    print(
        f"{n_clients} at once, tokens/s:",
        ", ".join(f"{name} {median(values):.1f}" for name, values in rates.items()),
        f"- ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), target {target}",
    )


def compare(args: argparse.Namespace) -> None:
    def in_process(prompt: list[int], max_tokens: int) -> int:
        return sum(len(c.tokens) for c in model.stream(prompt, max_tokens=max_tokens, **PLAIN))

    with ours(args) as server:
        served: dict[str, Generate] = {"skainet serve": server.generate}
        with skainet.load(args.model, threads=args.threads) as model:
            duel(args, 1, 0.95, served | {"Python API": in_process})
        if args.llama_server:
            with theirs(args) as peer:
                duel(args, CLIENTS, 2, served | {"llama-server": peer.generate})


def mixed_request(rng: random.Random, can_chat: bool) -> tuple[str, dict[str, Any]]:
    text = " ".join(map(str, rng.choices(range(1000), k=rng.randint(1, 40))))
    body = {"max_tokens": rng.randint(1, 64), "stream": rng.random() < 0.6}
    schema = {"name": "it", "schema": {"enum": [rng.randrange(1000), "none"]}}
    body |= rng.choice(
        [
            {},
            {"n": 3},
            {"stop": ["e", "\n"]},
            {"response_format": {"type": "json_schema", "json_schema": schema}},
            {"top_p": 2},  # which is refused
        ]
    )
    if can_chat and rng.random() < 0.5:
        return "/v1/chat/completions", body | {"messages": [{"role": "user", "content": text}]}
    scoring = rng.choice([{}, {"echo": True, "logprobs": 2}])
    return "/v1/completions", body | {"prompt": text} | scoring


def visit(server: Server, can_chat: bool, seed: int) -> str:
    rng = random.Random(seed)
    with server.request(*mixed_request(rng, can_chat)) as line:
        if rng.random() < 0.2:
            time.sleep(rng.random() * 0.02)
            return "left early"
        response = line.getresponse()
        if rng.random() < 0.2:
            response.read(rng.randint(1, 2000))
            response.close()
            return "left while reading"
        response.read()
        return f"status {response.status}"


def soak(args: argparse.Namespace) -> None:
    can_chat = bool(skainet.load_tokenizer(args.model).vocabulary.templates)
    outcomes: Counter[str] = Counter()
    resident = []
    with ours(args) as server, ThreadPoolExecutor(CLIENTS) as clients:
        for tenth in range(10):
            seeds = range(args.soak * tenth // 10, args.soak * (tenth + 1) // 10)
            outcomes.update(clients.map(partial(visit, server, can_chat), seeds))
            resident.append(f"{server.process.memory_info().rss / 1e6:.1f}")
        time.sleep(1)
        active, busy = server.active_requests(), server.process.cpu_percent(1)
    print("Outcomes:", dict(sorted(outcomes.items())))
    print("Resident MB after each tenth:", *resident)
    print(f"Afterwards: {active:.0f} requests active, {busy:.0f}% of a CPU in use")
    if active or "status 500" in outcomes:
        sys.exit("Requests failed or are stuck.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("model")
    add("--llama-server", metavar="PATH")
    add("--soak", type=int, metavar="N", help="send N mixed requests, some of which disconnect")
    add("--threads", type=int, default=os.cpu_count())
    add("--rounds", type=int, default=4)
    add("--prompt", type=int, default=32, help="tokens in each prompt")
    add("--tokens", type=int, default=128, help="tokens in each answer")
    args = parser.parse_args()
    (soak if args.soak else compare)(args)


if __name__ == "__main__":
    main()
