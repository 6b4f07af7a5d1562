"""`skainet run`."""

from __future__ import annotations

import dataclasses
import json
import sys
from typing import Any, BinaryIO

import click

import skainet
from skainet_cli import answers, pipes
from skainet_cli.conversation import converse
from skainet_cli.inputs import is_typed, piped_text, read_stdin, read_text
from skainet_cli.options import (
    ModelSpec,
    json_option,
    model_options,
    reasoning_options,
    sampling_options,
    system_option,
)
from skainet_cli.terminal import note, print_json


def _read_schema(_: click.Context, __: click.Parameter, file: BinaryIO | None) -> object:
    try:
        return file and json.loads(read_text(file, "The schema"))
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"the file is not valid JSON ({error}).") from None


def _prompt(words: tuple[str, ...]) -> str:
    """The piped text, and then the words, which most often ask something about it."""
    if not words or words[0] == "-":
        piped, words = read_stdin("a prompt"), words[1:]
    elif sys.stdin and not is_typed() and pipes.is_silent():
        note(
            'Nothing has come on stdin, so it is not read; put "-" before the words to wait for it.'
        )
        piped = ""
    else:
        piped = piped_text()
    return "\n\n".join(filter(None, [piped, " ".join(words)]))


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
    terminal, this starts `skainet chat`. A stdin that is open but stays silent is given up after
    a few seconds, unless the first word is "-". A model that has no chat template continues the
    prompt, as with --raw.

    \b
    Examples:
      skainet run model.gguf "What is the capital of France?"
      cat notes.txt | skainet run model.gguf Summarise this
    """
    is_chat_only = system is not None or reasoning is not None
    if raw and is_chat_only:
        raise click.UsageError("--system and --reasoning need the chat template; leave out --raw.")
    if is_typed() and not (words or raw or as_json):
        converse(spec, system, {"reasoning": reasoning, **sampling, **constraints})
        return
    text = _prompt(words)
    if not text:
        raise click.ClickException("The prompt is empty; give the model some text.")
    with spec.load() as model:
        if not (raw or is_chat_only or model.has_chat_template or model.is_encoder):
            note("The model has no chat template, so it continues the prompt.")
            raw = True
        if raw:
            stream = model.stream(text, special=special, **sampling, **constraints)
        else:
            messages: list[Any] = [*answers.opening(system), {"role": "user", "content": text}]
            stream = model.stream_chat(messages, reasoning=reasoning, **sampling, **constraints)
        (_print_completion if as_json else answers.show)(stream)
        answers.note_timings(model, stream.completion)
