"""Text that users hand to a command: UTF-8 or UTF-16, with any line endings."""

import io
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, cast

import click

from skainet_cli.console import is_terminal


def decoded_lines(file: BinaryIO, name: str, errors: str = "strict") -> Iterator[str]:
    """The lines of a file as they arrive, each with its line break as a line feed."""
    # Standard input has a buffer of its own, and a second one would wait until it was full.
    buffered: Any = file if hasattr(file, "peek") else io.BufferedReader(cast(Any, file))
    try:
        yield from io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), errors)
    except UnicodeError:
        raise click.ClickException(f"{name} is not UTF-8 text; save it as UTF-8.") from None


def read_text(file: BinaryIO, name: str) -> str:
    return "".join(decoded_lines(file, name))


def piped_lines() -> Iterator[str]:
    """The lines of stdin as they arrive, without their line breaks."""
    if sys.stdin:  # None if the shell has closed it
        yield from (
            line.removesuffix("\n") for line in decoded_lines(sys.stdin.buffer, "The input")
        )


def is_typed() -> bool:
    """Whether a person is at the other end of stdin."""
    return is_terminal(sys.stdin)


def piped_bytes() -> bytes:
    return sys.stdin.buffer.read() if sys.stdin and not is_typed() else b""


def text_of(piped: bytes) -> str:
    """Piped bytes as text, less blank lines at its end."""
    lines = read_text(io.BytesIO(piped), "The input").split("\n")
    while lines and not lines[-1].strip():
        lines.pop()
    return "\n".join(lines)


def with_whole_numbers(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Turn whole floats into ints: some writers of JSON, such as pandas, spell 200 as 200.0."""
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in fields.items()
    }
