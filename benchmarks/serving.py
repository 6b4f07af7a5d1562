"""Measures `skainet serve` against llama.cpp's server and the Python API, or soaks it.

    python benchmarks/serving.py model.gguf                        each dialect against the API
    python benchmarks/serving.py model.gguf --llama-server PATH    8 clients against llama-server
    python benchmarks/serving.py a.gguf b.gguf c.gguf --soak 90    under a cap that holds two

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
import tempfile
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
WORDS = ("the", "of", "and", "to", "in", "is", "it", "on", "we", "by", "at", "or")  # a token each
SOAK_CONTEXT = 1024
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
PATHS = (COMPLETIONS, CHAT, "/v1/responses", "/v1/messages", "/api/chat", "/api/generate")

Generate = Callable[[str, int], int]
"""Takes a prompt and max_tokens, and gives the number of tokens generated."""


def body_for(path: str, text: str, **options: Any) -> dict[str, Any]:
    """Every dialect takes the options of the Python API as fields."""
    if path in (COMPLETIONS, "/api/generate"):
        return {"prompt": text} | options
    key = "input" if path == "/v1/responses" else "messages"
    return {key: [{"role": "user", "content": text}]} | options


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

    def generate(self, path: str, prompt: str, max_tokens: int) -> int:
        body = body_for(path, prompt, max_tokens=max_tokens, stream=True, **PLAIN)
        with self.request(path, body | {"stream_options": {"include_usage": True}}) as line:
            events = line.getresponse().read()
        usage = rb'"(?:completion_tokens|output_tokens|eval_count)":\s*(\d+)'
        if not (counts := re.findall(usage, events)):
            sys.exit(f"The answer has no usage: {events[-300:]!r}")
        return int(counts[-1])


@contextlib.contextmanager
def started(*command: object) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [*map(str, command), "--host", HOST, "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(arguments, stderr=log) as process:
        try:
            server = Server(psutil.Process(process.pid), port)
            while not server.is_healthy():
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start: {log.read()}")
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()
        log.seek(0)
        if "Traceback" in (text := log.read()):
            sys.exit(text[text.index("Traceback") :][:5000])
        if n_dropped := text.count(" Dropped "):
            print(f"Models dropped to make room: {n_dropped}")


def ours(args: argparse.Namespace, *options: object) -> contextlib.AbstractContextManager[Server]:
    command = [sys.executable, "-m", "skainet_cli", "serve", *args.models]
    return started(*command, "-t", args.threads, *options)


def theirs(args: argparse.Namespace) -> contextlib.AbstractContextManager[Server]:
    sizes = ["-t", args.threads, "-np", CLIENTS, "-c", CLIENTS * (args.prompt + args.tokens + 64)]
    return started(args.llama_server, "-m", *args.models, *sizes, "--offline", "--no-ui", "-lv", 1)


def rate(generate: Generate, n_clients: int, n_prompt: int, n_tokens: int) -> float:
    """The prompts are new each time, so that no cache has them."""
    prompts = [" ".join(random.choices(WORDS, k=n_prompt)) for _ in range(n_clients)]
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


def against_the_api(args: argparse.Namespace) -> None:
    def in_process(path: str, prompt: str, max_tokens: int) -> int:
        stream = model.stream if path == COMPLETIONS else model.stream_chat
        return sum(len(chunk.tokens) for chunk in stream(prompt, max_tokens=max_tokens, **PLAIN))

    with ours(args) as server, skainet.load(*args.models, threads=args.threads) as model:
        for path in args.paths if model.has_chat_template else [COMPLETIONS]:
            sides = {path: partial(server.generate, path), "Python API": partial(in_process, path)}
            duel(args, 1, 0.95, sides)


def against_llama_server(args: argparse.Namespace) -> None:
    with ours(args) as server, theirs(args) as peer:
        sides = {"skainet serve": server, "llama-server": peer}
        duel(args, CLIENTS, 3, {k: partial(v.generate, COMPLETIONS) for k, v in sides.items()})


def mixed_request(rng: random.Random, name: str, task: str | None) -> tuple[str, dict[str, Any]]:
    text = " ".join(map(str, rng.choices(range(1000), k=rng.randint(1, 12))))
    if task == "embed":
        return rng.choice(["/v1/embeddings", "/api/embed"]), {"model": name, "input": [text] * 3}
    if rng.random() < 0.1:
        path = rng.choice(["/tokenize", "/v1/messages/count_tokens"])
        return path, body_for(path, text, model=name, content=text)
    path = rng.choice(PATHS)
    options = [
        {"store": False},
        {"stop": ["e", "\n"]},
        {"json_schema": {"enum": [rng.randrange(1000), "none"]}},
        {"top_p": 2},  # which is refused
        *([{"n": 3}] if path in (COMPLETIONS, CHAT) else []),
        *([{"echo": True, "logprobs": 2}] if path == COMPLETIONS else []),
    ]
    body = body_for(path, text, model=name, max_tokens=rng.randint(1, 16), **rng.choice(options))
    return path, body | {"stream": rng.random() < 0.6}


def visit(server: Server, models: list[tuple[str, str | None]], rng: random.Random) -> str:
    path, body = mixed_request(rng, *rng.choice(models))
    with server.request(path, body) as line:
        if rng.random() < 0.2:
            time.sleep(rng.random() * 0.02)
            return "left early"
        response = line.getresponse()
        if rng.random() < 0.2:
            response.read(rng.randint(1, 2000))
            response.close()
            return "left while reading"
        has_failed = b'"error":{"' in (content := response.read()) or b'"error":"' in content
        if has_failed and "top_p" in body and b"top_p must" in content:
            return "refused"  # in the stream, if keep-alives began while its model was loading
        return f"status {response.status}" + " with an error" * has_failed


def cap_for_two(args: argparse.Namespace, tasks: list[str | None]) -> int:
    """Any two of the models fit in it, and no three."""
    plans = [
        skainet.plan(model, threads=args.threads, context=SOAK_CONTEXT if is_decoder else None)
        for model, is_decoder in zip(args.models, (t == "generate" for t in tasks), strict=True)
    ]
    sizes = sorted(plan.model_bytes for plan in plans)
    return sum(sizes[-2:]) + max(plan.overhead_bytes for plan in plans)


def soak(args: argparse.Namespace) -> None:
    def client(seed: int) -> list[str]:
        rng, end, seen = random.Random(seed), time.monotonic() + args.soak / 10, []
        while time.monotonic() < end:
            seen.append(visit(server, models, rng))
        return seen

    tasks = [skainet.inspect(model).task for model in args.models]
    models = [(f"model-{index}", task) for index, task in enumerate(tasks)]
    cap = cap_for_two(args, tasks)
    options = ["--max-memory", cap, "-c", SOAK_CONTEXT, *(f"--name={name}" for name, _ in models)]
    outcomes: Counter[str] = Counter()
    resident = []
    with ours(args, *options) as server, ThreadPoolExecutor(CLIENTS) as clients:
        for tenth in range(10):
            for seen in clients.map(client, range(tenth * CLIENTS, (tenth + 1) * CLIENTS)):
                outcomes.update(seen)
            for name, _ in models[:2]:  # so that each reading has the same models in it
                with server.request("/tokenize", {"model": name}) as line:
                    line.getresponse().read()
            resident.append(f"{server.process.memory_info().rss / 1e6:.1f}")
        time.sleep(1)
        active, busy = server.active_requests(), server.process.cpu_percent(1)
    print("Outcomes:", dict(sorted(outcomes.items())))
    print(f"Resident MB after each tenth, under a cap of {cap / 1e6:.0f}:", *resident)
    print(f"Afterwards: {active:.0f} requests active, {busy:.0f}% of a CPU in use")
    if active or any(outcome.startswith(("status 5", "status 200 with")) for outcome in outcomes):
        sys.exit("Requests failed or are stuck.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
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
