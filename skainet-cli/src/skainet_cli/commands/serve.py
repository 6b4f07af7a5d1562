"""`skainet serve`."""

from __future__ import annotations

import contextlib
from typing import Any

import click

from skainet_cli.extras import needing_extra
from skainet_cli.options import POSITIVE, loading_options, sampling_options
from skainet_cli.terminal import counted, note


def _checked_key(_: click.Context, __: click.Parameter, key: str | None) -> str | None:
    if key is not None and not (key and all("!" <= character <= "~" for character in key)):
        raise click.BadParameter("it must be printable ASCII without spaces, and not empty.")
    return key


@click.command()
@click.argument("sources", metavar="[MODEL]...", nargs=-1)
@loading_options
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but loopback needs an API key."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0 takes a free one.",
)
@click.option(
    "--api-key",
    metavar="KEY",
    envvar="SKAINET_API_KEY",
    callback=_checked_key,
    help="What clients must send as their bearer token. Default: $SKAINET_API_KEY.",
)
@click.option(
    "--allow-host", metavar="NAME", multiple=True, help="A further name of this server. Repeatable."
)
@click.option(
    "--allow-origin",
    metavar="URL",
    multiple=True,
    help="A web site whose pages may call the API. Repeatable.",
)
@click.option(
    "--name",
    "names",
    multiple=True,
    help="Each model's id in the API, in their order. Default: its file's or repository's name.",
)
@click.option(
    "--max-memory",
    metavar="SIZE",
    help="What the loaded models may take together, such as 6G. Default: what is free.",
)
@click.option("--truncate", is_flag=True, help="Cut a text that is too long to embed or rerank.")
@click.option(
    "--max-requests",
    type=POSITIVE,
    default=128,
    show_default=True,
    help="How many may run or wait; more get status 429.",
)
@click.option(
    "--drain-seconds",
    type=POSITIVE,
    default=60,
    show_default=True,
    help="How long requests may go on after SIGTERM.",
)
@sampling_options
def serve(
    sources: tuple[str, ...],
    loading: dict[str, Any],
    host: str,
    port: int,
    api_key: str | None,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
    names: tuple[str, ...],
    max_memory: str | None,
    truncate: bool,
    max_requests: int,
    drain_seconds: int,
    sampling: dict[str, Any],
) -> None:
    """Serve models through OpenAI's, Anthropic's and Ollama's APIs, and a chat page at /.

    With no MODEL, it serves any that `skainet list` shows. A model is loaded when a request needs
    it, and an idle one is dropped when memory is short. The options of sampling are the defaults
    for requests that leave them out.

    \b
    Examples:
      skainet serve model.gguf sentence-transformers/all-MiniLM-L6-v2
      skainet serve --port 11434
      SKAINET_API_KEY=... skainet serve model.gguf --host 0.0.0.0
    """
    with needing_extra("serve"):
        from skainet_cli.server import listening
        from skainet_cli.server.app import create_app
        from skainet_cli.server.guard import Access
        from skainet_cli.server.models.catalog import Catalog
        from skainet_cli.server.models.pool import ModelPool
        from skainet_cli.server.service import Service

    with (
        listening.reserve(host, port, has_key=bool(api_key)) as listener,
        contextlib.closing(ModelPool(max_memory)) as pool,
    ):
        access = Access.at(listener.getsockname()[0], api_key, (host, *allow_host), allow_origin)
        service = Service(Catalog(sources, names, loading), pool, sampling, truncate)
        service.preload()
        app = create_app(service, access, max_requests)
        listener.listen()
        served = [entry.name for entry in service.catalog.entries]
        what = ", ".join(served) if sources else counted(len(served), "downloaded model")
        backend = "".join(f" on {loaded.model.backend}" for loaded in pool.loaded)
        note(f"Serving {what}{backend} at {listening.url_of(listener)}")
        listening.run(app, listener, drain_seconds, max_requests)
