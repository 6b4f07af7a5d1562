"""`skainet completion`."""

import click
from click.shell_completion import get_completion_class

from skainet_cli.terminal import say


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, options and models.

    \b
    Examples:
      skainet completion bash > ~/.local/share/bash-completion/completions/skainet
      skainet completion fish > ~/.config/fish/completions/skainet.fish
      eval "$(skainet completion zsh)"
    """
    kind = get_completion_class(shell)
    assert kind
    say(kind(context.find_root().command, {}, "skainet", "_SKAINET_COMPLETE").source())
