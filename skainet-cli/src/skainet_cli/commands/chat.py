"""`skainet chat`."""

from typing import Any

import click

from skainet_cli.conversation import converse
from skainet_cli.options import (
    ModelSpec,
    model_options,
    reasoning_options,
    sampling_options,
    system_option,
)


@click.command()
@model_options
@system_option
@reasoning_options
@sampling_options
def chat(
    spec: ModelSpec, system: str | None, reasoning: bool | str | None, sampling: dict[str, Any]
) -> None:
    """Talk with a model.

    Ctrl-C stops an answer. /image adds pictures to the next message, /system sets the system
    message, /clear starts again, /save writes the conversation to a file, /help lists these, and
    /exit or Ctrl-D leaves. A message of several lines can be pasted, or typed between triple
    quotes. If stdin is not a terminal, each of its lines is a message or a command.

    \b
    Example:
      skainet chat HuggingFaceTB/SmolLM2-135M-Instruct --system "Answer briefly."
    """
    converse(spec, system, sampling | {"reasoning": reasoning})
