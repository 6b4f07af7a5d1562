"""`skainet chat`."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import click

import skainet
from skainet_cli import answers
from skainet_cli.inputs import is_typed, piped_lines
from skainet_cli.options import (
    ModelSpec,
    model_options,
    reasoning_option,
    sampling_options,
    system_option,
)
from skainet_cli.terminal import note, one_line, say

_QUOTES = '"""'
_HINT = f"/clear starts again; /exit or Ctrl-D leaves; {_QUOTES} opens and closes several lines."


def _typed_message() -> str:
    text = input("> ")
    if not text.startswith(_QUOTES):
        return text
    text = text.removeprefix(_QUOTES)
    while not text.endswith(_QUOTES):
        text += "\n" + input(". ")
    return text.removesuffix(_QUOTES).strip("\n")


def _typed_messages() -> Iterator[str]:
    with contextlib.suppress(ImportError):  # Windows's console edits lines by itself
        # So that several pasted lines are one message, and not one each.
        importlib.import_module("readline").parse_and_bind("set enable-bracketed-paste on")
    note(_HINT)
    while True:
        try:
            yield _typed_message()
        except KeyboardInterrupt:  # drops the line, as in a shell
            note("")
        except EOFError:
            note("")
            return


def _answer(model: skainet.Model, messages: list[Any], options: dict[str, Any]) -> list[Any]:
    """The turn to add to the history: an answer that Ctrl-C cut short is kept as far as it got."""
    stream = None
    try:
        stream = model.stream_chat(messages, **options)
        answers.show(stream)
        answers.note_timings(model, stream.completion)
    except KeyboardInterrupt:
        say()
        note("[stopped]")
        if not (stream and stream.completion.text):
            return []
    return [messages[-1], stream.completion.message]


@click.command()
@model_options
@system_option
@reasoning_option
@sampling_options
def chat(
    spec: ModelSpec, system: str | None, reasoning: bool | None, sampling: dict[str, Any]
) -> None:
    """Talk with a model.

    Ctrl-C stops an answer, /clear starts again, and /exit or Ctrl-D leaves. A message of several
    lines can be pasted, or typed between triple quotes. If stdin is not a terminal, each of its
    lines is a message.

    \b
    Example:
      skainet chat HuggingFaceTB/SmolLM2-135M-Instruct --system "Answer briefly."
    """
    is_interactive = is_typed()
    with spec.load() as model:
        history = answers.opening(system)
        # A model that cannot chat, or a bad option, should be reported before anything is typed.
        model.stream_chat([*history, {"role": "user", "content": "?"}], **sampling).cancel()
        for text in filter(str.strip, _typed_messages() if is_interactive else piped_lines()):
            if text.strip() in ("/exit", "/quit", "/bye"):
                return
            if text.strip() == "/clear":
                history = answers.opening(system)
                continue
            if text.strip() in ("/help", "/?"):
                note(_HINT)
                continue
            messages = [*history, {"role": "user", "content": text}]
            try:
                history += _answer(model, messages, sampling | {"reasoning": reasoning})
            except (skainet.ArgumentError, skainet.TemplateError) as error:
                if not is_interactive:
                    raise
                note(f"{one_line(error)} The message was left out; /clear starts again.")
