"""Finds the form of a file, and reads its entries."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import click

from skainet_cli.entries import table
from skainet_cli.entries.layout import Layout
from skainet_cli.entries.lines import Line
from skainet_cli.inputs import decoded_lines

_LOOKS_LIKE_JSON = re.compile(r"""\s*(?:[\[{]\s*(["'{]|$)|\[\s*(\]\s*$|\[\s*\{))""")
_SEPARATOR = re.compile(r"\s*,?\s*")

Entry = tuple[int, str, bool, str]
"""A `Line` without its position and its text's field."""


class EntryFile:
    """The lines of a file. It is read afresh for each iteration; only an array is held whole."""

    def __init__(self, path: Path, layout: Layout, name: str = "") -> None:
        """`path` is a regular file. `name` stands for it in messages."""
        self._path, self._layout, self.name = path, layout, name or str(path)
        first = next((text for _, text in self._numbered()), "")
        if "\0" in first:
            raise click.ClickException(f"{self.name} is not text; save it as CSV or JSON Lines.")
        starts_as_json = bool(_LOOKS_LIKE_JSON.match(first))
        self._document = self._read_document(first) if starts_as_json else None
        may_be_table = first and not starts_as_json
        self._header = table.find_header(path, self._lines(), layout) if may_be_table else None
        # The lines of a .txt file may well be about JSON.
        self._is_json = starts_as_json or (
            path.suffix.lower() != ".txt" and any(map(_LOOKS_LIKE_JSON.match, self._lines()))
        )
        self._count = sum(1 for _ in self)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Line]:
        field = self._layout.required[0]
        return (Line(position, *entry, field) for position, entry in enumerate(self._entries()))

    def _entries(self) -> Iterator[Entry]:
        if self._document is not None:
            return ((number, text, True, "") for number, text in self._document)
        if self._header:
            rows = table.rows(self.name, self._header, self._lines())
            fields = self._layout.row_fields
            return ((number, _as_json(fields(cells)), True, fault) for number, cells, fault in rows)
        return ((number, text, self._is_json, "") for number, text in self._numbered())

    def _lines(self) -> Iterator[str]:
        # Bytes that are not UTF-8 are kept as surrogates, to spoil their own line alone.
        with self._path.open("rb") as file:
            yield from decoded_lines(file, self.name, errors="surrogateescape")

    def _numbered(self) -> Iterator[tuple[int, str]]:
        for number, text in enumerate(self._lines(), 1):
            if text.strip():
                yield number, text.removesuffix("\n")

    def _read_document(self, first_line: str) -> list[tuple[int, str]] | None:
        """The items of an array, or indented objects one after another. None for JSON Lines."""
        is_array = first_line.lstrip().startswith("[")
        if not (is_array or first_line.strip() == "{"):
            return None
        text, field = "".join(self._lines()), self._layout.required[0]
        try:
            if not is_array:
                return list(_items(text, 0, len(text), field))
            json.loads(text)  # which also checks the commas
            return list(_items(text, text.index("[") + 1, text.rindex("]"), field))
        except json.JSONDecodeError as error:
            if error.msg == "Extra data":  # the array is only the first of several lines
                return None
            cause = f"{error.msg}: line {error.lineno}, column {error.colno}"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        raise click.ClickException(f"{self.name} is not valid JSON ({cause}).")


def _items(text: str, start: int, end: int, text_field: str) -> Iterator[tuple[int, str]]:
    """The line number and JSON of each value. A string is a text, and a list a conversation."""
    decoder, number, counted = json.JSONDecoder(), 1, 0
    while (start := _skip_separator(text, start)) < end:
        number, counted = number + text.count("\n", counted, start), start
        value, start = decoder.raw_decode(text, start)
        if isinstance(value, str | list):
            value = {text_field if isinstance(value, str) else "messages": value}
        yield number, _as_json(value)


def _skip_separator(text: str, start: int) -> int:
    match = _SEPARATOR.match(text, start)
    return match.end() if match else start


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
