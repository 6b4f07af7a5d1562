"""The server's socket, and uvicorn on it."""

import asyncio
import contextlib
import ipaddress
import os
import signal
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import click
import uvicorn
from starlette.types import ASGIApp

from skainet_cli.server.event_loop import new_event_loop

_KEEP_ALIVE_SECONDS = 75  # longer than clients keep a connection, so that they close it first


@contextlib.contextmanager
def reserve(host: str, port: int, *, has_key: bool) -> Iterator[socket.socket]:
    """A bound socket, so that a wrong address is known before a model is loaded."""
    with contextlib.ExitStack() as stack:
        try:
            found = socket.getaddrinfo(
                host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP
            )
            family, kind, protocol, _, address = min(found)  # IPv4, if the name has both
            if not (has_key or ipaddress.ip_address(address[0]).is_loopback):
                raise click.ClickException(
                    f"Other machines can reach {host}, so it needs an API key; "
                    "set SKAINET_API_KEY or give --api-key."
                )
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            if os.name == "posix":  # Windows would let two servers share the port
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except (OSError, UnicodeError) as error:
            raise click.ClickException(
                f"Cannot listen on {host!r}, port {port} ({getattr(error, 'strerror', error)}); "
                "choose another --host or --port."
            ) from None
        yield listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: ASGIApp, listener: socket.socket, drain_seconds: int, max_requests: int) -> None:
    """Serve until a signal comes, then let the requests that have begun finish."""
    config = uvicorn.Config(
        app,
        http="h11",  # which bounds the size of headers
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has drained, which by default would kill us.
    for number in (each for each in signal.Signals if each.name in ("SIGTERM", "SIGBREAK")):
        signal.signal(number, server.handle_exit)

    async def serve() -> None:
        # With asyncio's few threads, a short request would wait behind others' embeddings.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * max_requests))
        await server.serve([listener])

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(serve())
