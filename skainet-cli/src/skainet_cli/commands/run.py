"""`skainet run`."""

from __future__ import annotations

import dataclasses
import json
from typing import Any, BinaryIO

import click

import skainet
from skainet_cli import answers
from skainet_cli.inputs import read_stdin, read_text
from skainet_cli.options import (
    ModelSpec,
    json_option,
    model_options,
    reasoning_option,
    sampling_options,
    system_option,
)
from skainet_cli.terminal import note, print_json


def _read_schema(_: click.Context, __: click.Parameter, file: BinaryIO | None) -> object:
    try:
        return file and json.loads(read_text(file, "The schema"))
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"the file is not valid JSON ({error}).") from None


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
@click.argument("prompt", required=False)
@click.option("--raw", is_flag=True, help="Continue the prompt as it is, with no chat template.")
@system_option
@reasoning_option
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
    prompt: str | None,
    raw: bool,
    system: str | None,
    reasoning: bool | None,
    sampling: dict[str, Any],
    as_json: bool,
    **constraints: Any,
) -> None:
    """Stream one answer.

    Without PROMPT, or if it is "-", the prompt is read from stdin. A model that has no chat
    template continues the prompt, as with --raw.

    \b
    Examples:
      skainet run model.gguf "What is the capital of France?"
      skainet run model.gguf --system "Summarise this." < notes.txt
    """
    is_chat_only = system is not None or reasoning is not None
    if raw and is_chat_only:
        raise click.UsageError("--system and --reasoning need the chat template; leave out --raw.")
    text = read_stdin("a prompt") if prompt is None or prompt == "-" else prompt
    if not text:
        raise click.ClickException("The prompt is empty; give the model some text.")
    with spec.load() as model:
        if not (raw or is_chat_only or model.has_chat_template or model.is_encoder):
            note("The model has no chat template, so it continues the prompt.")
            raw = True
        if raw:
            stream = model.stream(text, **sampling, **constraints)
        else:
            messages: list[Any] = [*answers.opening(system), {"role": "user", "content": text}]
            stream = model.stream_chat(messages, reasoning=reasoning, **sampling, **constraints)
        (_print_completion if as_json else answers.show)(stream)
        answers.note_timings(model, stream.completion)
