"""Text that users hand to a command: UTF-8, with or without a BOM, with any line endings."""

import io
import sys
from collections.abc import Iterator
from typing import BinaryIO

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
    return (line.removesuffix("\n") for line in _lines(sys.stdin.buffer, "The input"))


def read_stdin(what: str) -> str:
    """What is piped in, less its final line break. `what` is the argument that it stands for."""
    text = "" if not sys.stdin or sys.stdin.isatty() else "\n".join(piped_lines())
    if not text.strip():
        raise click.ClickException(f"The input is empty; give {what} as an argument or on stdin.")
    return text
