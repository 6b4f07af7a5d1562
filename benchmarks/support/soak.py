"""Sends a server mixed requests, some of which disconnect, and checks that none fails or sticks."""

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import skainet
from support.servers import CHAT, COMPLETIONS, PATHS, Server, body_for, skainet_server

CLIENTS = 8
CONTEXT = 1024


def mixed_request(rng: random.Random, name: str, task: str | None) -> tuple[str, dict[str, Any]]:
    """A random path and body that suit a model of this task."""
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
    """Send one request, perhaps leaving before its end, and say what came of it."""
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
    """A cap on memory in which any two of the models fit, and no three."""
    plans = [
        skainet.plan(model, threads=args.threads, context=CONTEXT if is_decoder else None)
        for model, is_decoder in zip(args.models, (t == "generate" for t in tasks), strict=True)
    ]
    sizes = sorted(plan.model_bytes for plan in plans)
    return sum(sizes[-2:]) + max(plan.overhead_bytes for plan in plans)


def soak(args: argparse.Namespace) -> None:
    """Soak the server for `args.soak` seconds, and print its outcomes and its memory."""

    def client(seed: int) -> list[str]:
        rng, end, seen = random.Random(seed), time.monotonic() + args.soak / 10, []
        while time.monotonic() < end:
            seen.append(visit(server, models, rng))
        return seen

    tasks = [skainet.inspect(model).task for model in args.models]
    models = [(f"model-{index}", task) for index, task in enumerate(tasks)]
    cap = cap_for_two(args, tasks)
    options = ["--max-memory", cap, "-c", CONTEXT, *(f"--name={name}" for name, _ in models)]
    outcomes: Counter[str] = Counter()
    resident = []
    with (
        skainet_server(args.models, args.threads, *options) as server,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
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
