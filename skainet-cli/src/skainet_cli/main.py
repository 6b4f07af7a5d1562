"""The command group, which finds each command on use and turns failures into one sentence."""

import errno
import importlib
import os
import pkgutil
import warnings
from typing import Any

import click

import skainet
from skainet_cli import commands, console
from skainet_cli.terminal import note, one_line

_INTERRUPTED = 130  # as shells report a death by SIGINT


class _Commands(click.Group):
    """Each module of `commands` holds a click command of its own name."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        console.prepare_output()
        # On Windows, click would put file names for a prompt's "*", and variables for its "%X%".
        options["windows_expand_args"] = False
        return super().main(*arguments, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except skainet.SkainetError as error:
            raise click.ClickException(one_line(error)) from None
        except KeyboardInterrupt:
            note("\nInterrupted.")
            ctx.exit(_INTERRUPTED)
        except OSError as error:
            if console.is_closed_pipe(error):  # for which click leaves quietly
                console.discard_output()
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            subject = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(one_line(f"{subject}{error.strerror or error}.")) from None


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    note(f"Warning: {one_line(message)}")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(skainet.__version__, prog_name="skainet")
def main() -> None:
    """Run language models on this machine's CPU.

    MODEL is a .gguf or llama2.c .bin file, a SafeTensors folder, or a model on the Hugging Face
    Hub: "owner/repo", or "owner/repo:Q4_K_M" for one of its GGUF files. An address there,
    "owner/repo@revision" and "owner/repo/file.gguf" will do too.

    \b
    Example:
      skainet run HuggingFaceTB/SmolLM2-135M-Instruct "Name a prime number."
    """
