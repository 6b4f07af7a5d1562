"""`skainet rm`."""

from __future__ import annotations

import click

import skainet
from skainet_cli import shell_completion
from skainet_cli.terminal import one_line, say, size


@click.command()
@click.argument(
    "names",
    metavar="MODEL...",
    nargs=-1,
    required=True,
    shell_complete=shell_completion.cached_models,
)
@click.option("-y", "--yes", "-f", "--force", "yes", is_flag=True, help="Do not ask first.")
def rm(names: tuple[str, ...], yes: bool) -> None:
    """Delete downloaded models from the hub's cache.

    It says what would be freed, and asks. MODEL is a name that `skainet list` shows, or owner/repo
    for all of a repository. No file outside the cache is ever deleted.

    \b
    Example:
      skainet rm HuggingFaceTB/SmolLM2-135M-Instruct
    """
    for name in names:
        _remove(name, yes)


def _remove(name: str, yes: bool) -> None:
    def described(removal: skainet.Removal) -> str:
        return one_line(", ".join(removal.names) or f"the files of {name}")

    def ask(removal: skainet.Removal) -> bool:
        question = f"Remove {described(removal)}, which frees {size(removal.nbytes)}?"
        try:
            return click.confirm(question, err=True)
        except click.Abort:
            return False

    removal = skainet.remove(name, confirm=None if yes else ask)
    if not removal:
        raise click.ClickException(f"{one_line(name)} was kept; --yes removes without asking.")
    say(f"Removed {described(removal)}, which freed {size(removal.nbytes)}.")
