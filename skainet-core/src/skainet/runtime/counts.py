"""Parses and checks the counts that users give, and words sizes for messages."""

import re
from numbers import Integral

from skainet.errors import ArgumentError

_SIZE = re.compile(r"(\d{1,18}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_GROUPED_BYTES = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
"""As our messages write them. Before a unit, a comma could be a decimal point."""


def checked_count(name: str, value: object, most: int) -> int:
    """Check that `value` is a whole number from 1 to `most`, and return it as an int."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise ArgumentError(f"{name} must be a whole number from 1 to {most}, not {value!r}.")
    return int(value)


def parse_size(size: float | str) -> int:
    """Parse a size in bytes: a number, "1.3G" (powers of 1000) or "512MiB" (of 1024)."""
    text = str(size).strip()
    match = _SIZE.fullmatch(text.replace(",", "") if _GROUPED_BYTES.fullmatch(text) else text)
    if not match:
        raise ArgumentError(f"{size!r} is not a size; write it like 1.3G, 800MB or 2GiB.")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return round(float(number) * int((1024 if binary else 1000) ** power))


def megabytes(nbytes: int) -> str:
    return f"{nbytes / 1e6:.{0 if nbytes >= 10e6 else 1}f} MB"
