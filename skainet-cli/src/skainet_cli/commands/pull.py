"""`skainet pull`."""

import click

import skainet
from skainet_cli import shell_completion
from skainet_cli.terminal import one_line, say, size


@click.command()
@click.argument("name", metavar="MODEL", shell_complete=shell_completion.cached_models)
def pull(name: str) -> None:
    """Download a model from the hub, or update it.

    Only the files that the model needs are fetched, into the cache that all of the hub's clients
    share. If the hub cannot be reached, a model that is cached stays as it is.

    \b
    Example:
      skainet pull HuggingFaceTB/SmolLM2-135M-Instruct
    """
    model = skainet.pull(name)
    say(one_line(f"{model.name} ({size(model.nbytes)}) is in {model.path}"))
