"""The input of a job: JSON Lines, or a prompt on each line of text."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

import skainet

LONGEST_LINE = 8 << 20
_DEEPEST = 200
_LOOKS_LIKE_JSON = re.compile(r"""\s*[\[{]\s*(["'{]|$)""")


class Line(NamedTuple):
    """A line that is not blank."""

    position: int
    """Among such lines, from 0."""
    number: int
    """In the file, from 1."""
    text: str
    is_json: bool

    def fields(self) -> dict[str, Any]:
        """What the line asks for. Raises `ArgumentError` if it cannot be read."""
        if len(self.text) > LONGEST_LINE:
            raise skainet.ArgumentError(f"The line has more than {LONGEST_LINE} characters.")
        try:
            self.text.encode()
        except UnicodeEncodeError:
            raise skainet.ArgumentError("The line is not UTF-8; save the file as UTF-8.") from None
        return _parsed(self.text) if self.is_json else {"prompt": self.text}


def _check_writable(value: object, depth: int = 0) -> None:
    """Fields are copied into the record, which must be JSON for any reader."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is not finite")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_writable(item, depth + 1)


def _parsed(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text.lstrip("\ufeff"))  # files joined by `cat` keep their BOMs
        _check_writable(fields)
    except json.JSONDecodeError as error:
        raise skainet.ArgumentError(
            f"The line is not valid JSON ({error.msg}: column {error.colno}); in a file with "
            "JSON, each line must be one object."
        ) from None
    except RecursionError:
        raise skainet.ArgumentError(f"The line is nested over {_DEEPEST} levels deep.") from None
    except ValueError as error:
        raise skainet.ArgumentError(f"The line is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise skainet.ArgumentError('The line must be an object, such as {"prompt": "Hello"}.')
    return fields


class Prompts:
    """The lines of a file, which is read afresh for each iteration and never held whole."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise click.ClickException(f"{path} must be a regular file, so that a job can resume.")
        self._path = path
        self._count, self._is_json, names_a_prompt = 0, False, False
        is_named_text = path.suffix.lower() == ".txt"  # whose prompts may well be about JSON
        for _, text in self._numbered():
            if not self._count and "\0" in text:
                raise click.ClickException(f"{path} is not UTF-8 text; save it as UTF-8.")
            if not (self._is_json or (is_named_text and self._count)):
                self._is_json = bool(_LOOKS_LIKE_JSON.match(text))
            names_a_prompt = names_a_prompt or '"prompt"' in text
            self._count += 1
        self.has_bare_prompts = names_a_prompt if self._is_json else self._count > 0
        """As opposed to conversations alone."""

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Line]:
        for position, (number, text) in enumerate(self._numbered()):
            yield Line(position, number, text, self._is_json)

    def _numbered(self) -> Iterator[tuple[int, str]]:
        # Bytes that are not UTF-8 are kept as surrogates, to spoil their own line alone.
        with self._path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, text in enumerate(file, 1):
                if not text.isspace():
                    yield number, text.removesuffix("\n")
