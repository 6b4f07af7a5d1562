"""The input of a job: JSON Lines, a JSON array, a table, or a prompt on each line of text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import click

from skainet_cli.inputs import decoded_lines
from skainet_cli.jobs import table
from skainet_cli.jobs.lines import Line

_LOOKS_LIKE_JSON = re.compile(r"""\s*(?:[\[{]\s*(["'{]|$)|\[\s*(\]\s*$|\[\s*\{))""")
_SEPARATOR = re.compile(r"\s*,?\s*")

Entry = tuple[int, str, bool, str]
"""A `Line` without its position."""


class Prompts:
    """The lines of a file. It is read afresh for each iteration; only an array is held whole."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise click.ClickException(f"{path} must be a regular file, so that a job can resume.")
        self._path = path
        first = next((text for _, text in self._numbered()), "")
        if "\0" in first:
            raise click.ClickException(f"{path} is not text; save it as CSV or JSON Lines.")
        starts_as_json = bool(_LOOKS_LIKE_JSON.match(first))
        self._document = self._read_document(first) if starts_as_json else None
        self._header = (
            None if starts_as_json or not first else table.find_header(path, self._lines())
        )
        # The prompts of a .txt file may well be about JSON.
        self._is_json = starts_as_json or (
            path.suffix.lower() != ".txt" and any(map(_LOOKS_LIKE_JSON.match, self._lines()))
        )
        self._count = sum(1 for _ in self)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Line]:
        return (Line(position, *entry) for position, entry in enumerate(self._entries()))

    def _entries(self) -> Iterator[Entry]:
        if self._document is not None:
            return ((number, text, True, "") for number, text in self._document)
        if self._header:
            rows = table.rows(self._path, self._header, self._lines())
            return ((number, _as_json(fields), True, fault) for number, fields, fault in rows)
        return ((number, text, self._is_json, "") for number, text in self._numbered())

    def _lines(self) -> Iterator[str]:
        # Bytes that are not UTF-8 are kept as surrogates, to spoil their own line alone.
        with self._path.open("rb") as file:
            yield from decoded_lines(file, str(self._path), errors="surrogateescape")

    def _numbered(self) -> Iterator[tuple[int, str]]:
        for number, text in enumerate(self._lines(), 1):
            if text.strip():
                yield number, text.removesuffix("\n")

    def _read_document(self, first_line: str) -> list[tuple[int, str]] | None:
        """The items of an array, or indented objects one after another. None for JSON Lines."""
        is_array = first_line.lstrip().startswith("[")
        if not (is_array or first_line.strip() == "{"):
            return None
        text = "".join(self._lines())
        try:
            if not is_array:
                return list(_items(text, 0, len(text)))
            json.loads(text)  # which also checks the commas
            return list(_items(text, text.index("[") + 1, text.rindex("]")))
        except json.JSONDecodeError as error:
            if error.msg == "Extra data":  # the array is only the first of several lines
                return None
            cause = f"{error.msg}: line {error.lineno}, column {error.colno}"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        raise click.ClickException(f"{self._path} is not valid JSON ({cause}).")


def _items(text: str, start: int, end: int) -> Iterator[tuple[int, str]]:
    """The line number and JSON of each value. A string is a prompt, and a list a conversation."""
    decoder, number, counted = json.JSONDecoder(), 1, 0
    while (start := _skip_separator(text, start)) < end:
        number, counted = number + text.count("\n", counted, start), start
        value, start = decoder.raw_decode(text, start)
        if isinstance(value, str | list):
            value = {"prompt" if isinstance(value, str) else "messages": value}
        yield number, _as_json(value)


def _skip_separator(text: str, start: int) -> int:
    match = _SEPARATOR.match(text, start)
    return match.end() if match else start


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
