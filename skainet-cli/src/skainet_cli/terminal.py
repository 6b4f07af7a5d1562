"""Plain output. Text from a model or its files passes through here, and loses its escape codes."""

import json
import math
import os
import re

import click

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape control characters, but for line feeds and tabs, and drop carriage returns."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text.replace("\r", ""))


def one_line(value: object) -> str:
    return printable(" ".join(str(value).splitlines()))


def say(text: str = "", *, end: str = "\n") -> None:
    """Write a result to stdout, at once."""
    click.echo(printable(text) + end, nl=False)


def note(text: str, *, end: str = "\n") -> None:
    """Write progress or a timing to stderr."""
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    shown = printable(text) if is_plain else click.style(printable(text), dim=True)
    click.echo(shown + end, nl=False, err=True)


def _finite(value: object) -> object:
    """Replace infinities and NaN, which JSON lacks, with None."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: object) -> None:
    """Write JSON to stdout, as ASCII, in which no control character is raw."""
    click.echo(json.dumps(_finite(value), indent=2))


def size(nbytes: float) -> str:
    """Format a number of bytes in powers of 1000, with three or four digits."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(nbytes) >= (10 if unit == "GB" else 1) * scale:
            return f"{nbytes / scale:.{0 if abs(nbytes) >= 100 * scale else 1}f} {unit}"
    return f"{nbytes:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def divergence(kl: float, top_token_agreement: float) -> str:
    """How far one model is from another, in words."""
    return f"KL divergence {kl:.4g}, top-token agreement {top_token_agreement:.1%}"
