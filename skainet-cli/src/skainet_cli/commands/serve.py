"""`skainet serve`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from skainet_cli.extras import needing_extra
from skainet_cli.options import POSITIVE, ModelSpec, model_options, sampling_options
from skainet_cli.terminal import note, one_line


def _checked_key(_: click.Context, __: click.Parameter, key: str | None) -> str | None:
    if key is not None and not (key and all("!" <= character <= "~" for character in key)):
        raise click.BadParameter("it must be printable ASCII without spaces, and not empty.")
    return key


def _public_name(source: str) -> str:
    """Clients have no business knowing which folder a model is in."""
    path = Path(source).expanduser()
    return one_line(path.absolute().name if path.exists() else source)


@click.command()
@model_options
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
@click.option("--name", help="The model's id in the API. Default: its file's or repository's name.")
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
    spec: ModelSpec,
    host: str,
    port: int,
    api_key: str | None,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
    name: str | None,
    max_requests: int,
    drain_seconds: int,
    sampling: dict[str, Any],
) -> None:
    """Serve an OpenAI-compatible API, and a chat page at /.

    The options of sampling are the defaults for requests that leave them out.

    \b
    Examples:
      skainet serve model.gguf --port 8000
      SKAINET_API_KEY=... skainet serve model.gguf --host 0.0.0.0
    """
    with needing_extra("serve"):
        from skainet_cli.server import listening
        from skainet_cli.server.app import create_app
        from skainet_cli.server.guard import Access
        from skainet_cli.server.service import Service

    with listening.reserve(host, port, has_key=bool(api_key)) as listener, spec.load() as model:
        access = Access.at(listener.getsockname()[0], api_key, (host, *allow_host), allow_origin)
        service = Service(model, name or _public_name(spec.source), sampling)
        app = create_app(service, access, max_requests)
        listener.listen()
        note(f"Serving {service.name} on {model.backend} at {listening.url_of(listener)}")
        listening.run(app, listener, drain_seconds)
