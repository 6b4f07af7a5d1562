"""The options of `load` and `plan`. To add one, add a field here and a flag in the CLI."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict, cast, get_args

from skainet.errors import ArgumentError, unknown_option
from skainet.formats import Source
from skainet.formats.files import quoted, read_text
from skainet.graph import Limits
from skainet.graph.caches import KVType
from skainet.runtime.counts import checked_count, parse_size
from skainet.runtime.tracing.trace import Trace

MAX_TOKENS = 1 << 30
MOST_SEQUENCES = Limits.rows
"""Each running sequence has a row in every step."""
DEFAULT_STORE_BYTES = 10_000_000_000


class LoadOptions(TypedDict, total=False):
    """The keyword arguments of `load` and `plan`. None stands for the default."""

    backend: str | None
    """The highest provider to use."""
    threads: int | None
    """The threads of the kernels."""
    context: int | None
    """The most tokens in one sequence. With this or `cache_tokens`, all memory is taken at once."""
    cache_tokens: int | None
    """The most tokens that all sequences together may cache."""
    max_sequences: int | None
    """How many sequences run at once. By default as many as memory allows, up to 64."""
    kv_type: str | None
    """How the KV cache is stored: "F16", or "Q8_0" in about half the memory."""
    prefix_store: str | os.PathLike[str] | None
    """A folder in which prefixes are kept for later processes."""
    prefix_store_size: int | str | None
    """The most that the folder may hold, in bytes or as text such as "2G". By default 10 GB."""
    quantize: str | None
    """An encoding, such as "Q8_0", in which to pack the weights while loading."""
    draft: Source | bool | None
    """For speculation, a smaller model with the same vocabulary, or a prediction head's file.
    By default the model's own head is used, if it has one; False is for none."""
    projector: Source | None
    """A GGUF's `mmproj` file, with its vision tower, where that is not found beside the model."""
    chat_template: str | os.PathLike[str] | None
    """A Jinja text, or the path of a file with one, in place of the model's own template."""
    trace: Trace | None
    """Records the load and every step."""


def checked_options(options: Mapping[str, Any]) -> LoadOptions:
    """Check the options as far as can be done without the model, and drop those that are None."""
    for name in options:
        if name not in LoadOptions.__annotations__:
            raise unknown_option(name, LoadOptions.__annotations__)
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("draft") is True:
        del given["draft"]
    for name, value in given.items():
        if name in ("context", "cache_tokens"):
            given[name] = checked_count(name, value, MAX_TOKENS)
        elif name == "max_sequences":
            given[name] = checked_count(name, value, MOST_SEQUENCES)
        elif name in ("backend", "quantize") and not isinstance(value, str):
            raise ArgumentError(f"{name} must be a name or None, not {value!r}.")
        elif name == "kv_type":
            given[name] = _kv_type(value)
        elif name == "prefix_store" and not (value and isinstance(value, str | os.PathLike)):
            raise ArgumentError(f"prefix_store must be a folder or None, not {quoted(value)}.")
        elif name == "prefix_store_size" and not (parse_size(value) and "prefix_store" in given):
            raise ArgumentError("prefix_store_size must be above 0, and needs a prefix_store.")
        elif name == "chat_template":
            given[name] = _template_source(value)
        elif name == "trace" and not isinstance(value, Trace):
            raise ArgumentError(f"trace must be a skainet.Trace or None, not {value!r}.")
    if given.get("cache_tokens", MAX_TOKENS) < given.get("context", 0):
        raise ArgumentError(
            f"A cache of {given['cache_tokens']} tokens cannot hold a context of "
            f"{given['context']}; raise cache_tokens or lower context."
        )
    return cast(LoadOptions, given)


def _kv_type(given: object) -> str:
    names = get_args(KVType)
    if not isinstance(given, str) or given.upper() not in names:
        raise ArgumentError(f"kv_type must be {' or '.join(names)}, not {quoted(given)}.")
    return given.upper()


def _template_source(given: object) -> str:
    """The text of a chat template that was given as text or by its path."""
    if not isinstance(given, str | os.PathLike):
        raise ArgumentError(f"chat_template must be a Jinja text or a path, not {quoted(given)}.")
    if isinstance(given, str) and _is_jinja(given):
        return given
    if not os.path.isfile(given):  # noqa: PTH113 - unlike Path, this takes a name of any length
        raise ArgumentError(f"chat_template {quoted(str(given))} is neither Jinja nor a file.")
    if not _is_jinja(source := read_text(Path(given))):
        raise ArgumentError(f"The file {quoted(str(given))} holds no Jinja chat template.")
    return source


def _is_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text
