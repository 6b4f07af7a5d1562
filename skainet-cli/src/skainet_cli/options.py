"""The options that commands share. Each decorator hands its group to the command as one value."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import click

import skainet
from skainet_cli import shell_completion

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

POSITIVE = click.IntRange(min=1)

model_argument = click.argument("source", metavar="MODEL", shell_complete=shell_completion.models)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
system_option = click.option("--system", metavar="TEXT", help="A system message.")


def _draft_options(command: Command) -> Command:
    """Add --draft and --no-draft; the command takes them as one option, `draft`."""

    @click.option(
        "--draft",
        metavar="MODEL",
        help="A small model or a prediction head that drafts tokens. Default: the model's own.",
    )
    @click.option("--no-draft", is_flag=True, help="Leave out the model's own prediction head.")
    @functools.wraps(command)
    def with_one(draft: str | None, no_draft: bool, **values: Any) -> Any:
        if no_draft and draft is not None:
            raise click.UsageError("Give either --draft or --no-draft.")
        return command(draft=False if no_draft else draft, **values)

    return with_one


_LOADING: dict[str, Decorator] = {
    "backend": click.option("--backend", metavar="NAME", help="The highest provider to use."),
    "threads": click.option(
        "-t", "--threads", type=int, metavar="N", help="Default: the usable physical cores."
    ),
    "context": click.option(
        "-c",
        "--context",
        type=int,
        metavar="N",
        help="The most tokens in one sequence. Giving it commits all memory at load.",
    ),
    "cache_tokens": click.option(
        "--cache-tokens",
        type=int,
        metavar="N",
        help="The tokens that all sequences together may cache. Default: the context.",
    ),
    "max_sequences": click.option(
        "--max-sequences",
        type=int,
        metavar="N",
        help="How many sequences run at once. Default: as many as memory allows, up to 64.",
    ),
    "kv_type": click.option(
        "--kv-type", metavar="TYPE", help="The KV cache's type: F16, the default, or Q8_0."
    ),
    "prefix_store": click.option(
        "--prefix-store",
        metavar="FOLDER",
        help="Keep what has been read of prompts here, so that later runs need not read it again.",
    ),
    "prefix_store_size": click.option(
        "--prefix-store-size", metavar="SIZE", help="The most that it may hold. Default: 10G."
    ),
    "quantize": click.option(
        "--quantize", metavar="TYPE", help="Encode the weights at load, such as Q8_0 or Q4_0."
    ),
    "draft": _draft_options,
    "projector": click.option(
        "--projector", metavar="FILE", help="A GGUF's mmproj file, if it is not beside the model."
    ),
    "chat_template": click.option(
        "--chat-template",
        metavar="FILE",
        help="A Jinja template, or a file with one, in place of the model's own.",
    ),
}


def _flag(name: str, option: skainet.Option) -> Decorator:
    """The flag for an option of generation. It gives None or () unless the user sets it."""
    flag = "--" + name.replace("_", "-")
    if option.kind is bool:
        flags = f"{flag}/--no-{flag[2:]}" if option.default else flag
        return click.option(flags, is_flag=True, default=None, help=option.help)
    if option.kind is list:
        return click.option(flag, multiple=True, help=f"{option.help} May be repeated.")
    short = ["-n"] if name == "max_tokens" else []
    metavar = "N" if option.kind is int else None
    return click.option(*short, flag, type=option.kind, metavar=metavar, help=option.help)


_WITHOUT_FLAG = {"logit_bias", "logprobs", "prompt_logprobs", "json_schema", "regex", "cache_salt"}
"""Options that a command line has no use for, or that only `run` takes."""
_SAMPLING = {
    name: _flag(name, option)
    for name, option in skainet.OPTIONS.items()
    if name not in _WITHOUT_FLAG
}


@dataclass(frozen=True)
class ModelSpec:
    """MODEL, and those options of `skainet.load` that the user gave."""

    source: str
    options: Mapping[str, Any]

    def load(self, **overrides: Any) -> skainet.Model:
        return skainet.load(self.source, **{**self.options, **overrides})

    def with_options(self, **overrides: Any) -> ModelSpec:
        return ModelSpec(self.source, {**self.options, **overrides})


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """Options of `skainet.load` as the command line spells them."""
    given = (
        (name.replace("_", "-"), value) for name, value in options.items() if value is not None
    )
    return [f"--no-{name}" if value is False else f"--{name}={value}" for name, value in given]


def _grouped(command: Command, name: str, options: Mapping[str, Decorator]) -> Command:
    """Add the options, and pass the ones that the user gave as one dict called `name`."""

    @functools.wraps(command)
    def with_group(**values: Any) -> Any:
        group = {key: values.pop(key) for key in options}
        given = {key: value for key, value in group.items() if value not in (None, ())}
        return command(**values, **{name: given})

    grouped: Command = with_group
    for option in reversed(list(options.values())):
        grouped = option(grouped)
    return grouped


def model_options_named(*names: str) -> Decorator:
    """Like `model_options`, with only these of the options."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_spec(source: str, loading: dict[str, Any], **values: Any) -> Any:
            return command(spec=ModelSpec(source, loading), **values)

        grouped = _grouped(with_spec, "loading", {name: _LOADING[name] for name in names})
        return model_argument(grouped)

    return decorate


def model_options(command: Command) -> Command:
    """Add MODEL and the options of `skainet.load`; the command takes `spec: ModelSpec`."""
    return model_options_named(*_LOADING)(command)


def loading_options(command: Command) -> Command:
    """Add the options of `skainet.load` alone; the command takes those given as `loading: dict`."""
    return _grouped(command, "loading", _LOADING)


def sampling_options(command: Command) -> Command:
    """Add the options of generation; the command takes those given as `sampling: dict`."""
    return _grouped(command, "sampling", _SAMPLING)


def reasoning_options(command: Command) -> Command:
    """Add the switch and the effort; the command takes them as one option, `reasoning`."""

    @click.option(
        "--reasoning/--no-reasoning",
        default=None,
        help="Whether a model that can think aloud does, on stderr. Default: as its template says.",
    )
    @click.option(
        "--reasoning-effort",
        metavar="EFFORT",
        type=click.Choice(["none", "minimal", "low", "medium", "high", "xhigh"], False),
        help="From minimal through low, medium and high to xhigh, if the template reads it.",
    )
    @functools.wraps(command)
    def with_one(reasoning: bool | None, reasoning_effort: str | None, **values: Any) -> Any:
        if reasoning_effort and reasoning is False:
            raise click.UsageError("Give either --no-reasoning or --reasoning-effort.")
        return command(reasoning=reasoning_effort or reasoning, **values)

    return with_one
