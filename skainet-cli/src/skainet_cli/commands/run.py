"""`skainet run`."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from typing import Any, BinaryIO

import click

import skainet
from skainet_cli import answers, pipes
from skainet_cli.conversation import converse
from skainet_cli.inputs import is_typed, piped_bytes, read_text
from skainet_cli.messages import system_messages
from skainet_cli.options import (
    ModelSpec,
    json_option,
    model_options,
    reasoning_options,
    sampling_options,
    system_option,
)
from skainet_cli.pictures import text_or_picture, user_message
from skainet_cli.terminal import note, print_json

_ABOUT_A_PICTURE = "Describe this image."


def _read_schema(_: click.Context, __: click.Parameter, file: BinaryIO | None) -> object:
    try:
        return file and json.loads(read_text(file, "The schema"))
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"the file is not valid JSON ({error}).") from None


def _piped(is_awaited: bool) -> bytes:
    if not is_awaited and sys.stdin and not is_typed() and pipes.is_silent():
        if pipes.is_only_left_open():
            note('Nothing has come on stdin; put "-" before the words to wait for it.')
            click.get_current_context().call_on_close(_refuse_late_text)
            return b""
        note(f"Waiting for stdin; if nothing is to come, run this with < {os.devnull}.")
    return piped_bytes()


def _refuse_late_text() -> None:
    """Fail if stdin was given up wrongly, so that the answer is not taken for one about it."""
    if pipes.has_text():
        raise click.ClickException(
            'The answer is without the text that came late on stdin; put "-" before the words.'
        )


def _prompt(words: tuple[str, ...], files: tuple[str, ...]) -> tuple[str, list[skainet.ImageFile]]:
    """The text and the pictures. What is piped comes first, since the words often ask about it."""
    has_dash = words[:1] == ("-",)
    piped = _piped(is_awaited=has_dash or "-" in files or not (words or files))
    images = [skainet.read_image(piped if file == "-" else file) for file in files]
    given = "" if "-" in files else text_or_picture(piped)
    if not isinstance(given, str):
        images.insert(0, given)
        given = ""
    elif not (given or images) and (has_dash or not words):
        raise click.ClickException("The input is empty; give a prompt as an argument or on stdin.")
    text = "\n\n".join(filter(None, [given, " ".join(words[has_dash:])]))
    if not (text or images):
        raise click.ClickException("The prompt is empty; give the model some text.")
    return text or _ABOUT_A_PICTURE, images


def _print_completion(stream: skainet.Stream) -> None:
    with stream:
        for _ in stream:
            pass
    done = stream.completion
    fields = {
        name: getattr(done, name) for name in ("text", "reasoning", "tokens", "finish_reason")
    }
    print_json(fields | {"usage": dataclasses.asdict(done.usage)})


@click.command()
@model_options
@click.argument("words", metavar="[WORDS]...", nargs=-1)
@click.option(
    "--image",
    "files",
    metavar="FILE",
    type=click.Path(),
    multiple=True,
    help="A picture to ask about: PNG, JPEG, WebP or GIF. May be repeated.",
)
@click.option("--raw", is_flag=True, help="Continue the prompt as it is, with no chat template.")
@click.option(
    "--special/--no-special",
    default=True,
    help="Whether control tokens spelled in a raw prompt count as tokens. Default: they do.",
)
@system_option
@reasoning_options
@sampling_options
@click.option(
    "--json-schema",
    type=click.File("rb"),
    callback=_read_schema,
    help="A file with a JSON schema that the answer must follow.",
)
@click.option("--regex", metavar="PATTERN", help="A pattern that the answer must match.")
@json_option
def run(
    spec: ModelSpec,
    words: tuple[str, ...],
    files: tuple[str, ...],
    raw: bool,
    special: bool,
    system: str | None,
    reasoning: Any,
    sampling: dict[str, Any],
    as_json: bool,
    **constraints: Any,
) -> None:
    """Stream one answer.

    The prompt is the text that is piped in, a blank line, and then the WORDS. With neither, on a
    terminal, this starts `skainet chat`. A model that has no chat template continues the prompt, as
    with --raw.

    A command that pipes its output in is waited for. On Linux, a stdin that is merely left open
    is given up after five silent seconds, unless the first word is "-".

    A picture may be piped in too. One that comes without any text is described.

    \b
    Examples:
      skainet run model.gguf "What is the capital of France?"
      cat notes.txt | skainet run model.gguf Summarise this
      skainet run HuggingFaceTB/SmolVLM-256M-Instruct --image receipt.jpg What is the total
    """
    is_chat_only = system is not None or reasoning is not None
    if raw and is_chat_only:
        raise click.UsageError("--system and --reasoning need the chat template; leave out --raw.")
    if is_typed() and not (words or files or raw or as_json):
        converse(spec, system, {"reasoning": reasoning, **sampling, **constraints})
        return
    text, images = _prompt(words, files)
    if raw and images:
        raise click.UsageError("A picture needs the chat template; leave out --raw.")
    with spec.load() as model:
        if not (raw or is_chat_only or images or model.has_chat_template or model.is_encoder):
            note("The model has no chat template, so it continues the prompt.")
            raw = True
        if raw:
            stream = model.stream(text, special=special, **sampling, **constraints)
        else:
            messages: list[Any] = [*system_messages(system), user_message(text, images)]
            stream = model.stream_chat(messages, reasoning=reasoning, **sampling, **constraints)
        (_print_completion if as_json else answers.show)(stream)
        answers.note_timings(model, stream.completion)
