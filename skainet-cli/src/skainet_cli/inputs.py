"""Text that users hand to a command: UTF-8, with or without a BOM, with any line endings."""

import io
import sys
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import click


def _lines(file: BinaryIO, name: str) -> Iterator[str]:
    try:
        yield from io.TextIOWrapper(file, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException(f"{name} is not UTF-8 text; save it as UTF-8.") from None


def read_text(file: BinaryIO, name: str) -> str:
    return "".join(_lines(file, name))


def piped_lines() -> Iterator[str]:
    """The lines of stdin as they arrive, without their line breaks."""
    if sys.stdin:  # None if the shell has closed it
        yield from (line.removesuffix("\n") for line in _lines(sys.stdin.buffer, "The input"))


def is_typed() -> bool:
    """Whether a person is at the other end of stdin."""
    return bool(sys.stdin) and sys.stdin.isatty()


def read_stdin(what: str) -> str:
    """What is piped in, less blank lines at its end. `what` is the argument it stands for."""
    lines = [] if is_typed() else list(piped_lines())
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise click.ClickException(f"The input is empty; give {what} as an argument or on stdin.")
    return "\n".join(lines)


def with_whole_numbers(fields: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has one kind of number, and some writers, pandas among them, spell 200 as 200.0."""
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in fields.items()
    }
