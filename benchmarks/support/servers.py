"""Starts a server, ours or llama.cpp's, on a free local port, and sends it requests."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

HOST = "127.0.0.1"
PLAIN = {"temperature": 0, "ignore_eos": True, "speculate": False}
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
PATHS = (COMPLETIONS, CHAT, "/v1/responses", "/v1/messages", "/api/chat", "/api/generate")


def body_for(path: str, text: str, **options: Any) -> dict[str, Any]:
    """A request's body in the path's dialect. Each takes the Python API's options as fields."""
    if path in (COMPLETIONS, "/api/generate"):
        return {"prompt": text} | options
    key = "input" if path == "/v1/responses" else "messages"
    return {key: [{"role": "user", "content": text}]} | options


@dataclass(frozen=True)
class Server:
    """A running server."""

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
    """Run a server for the length of the block. A traceback in its log ends the benchmark."""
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


def skainet_server(
    models: Sequence[str], threads: int, *options: object
) -> contextlib.AbstractContextManager[Server]:
    """Run `skainet serve` for the length of the block."""
    return started(sys.executable, "-m", "skainet_cli", "serve", *models, "-t", threads, *options)
