"""Entries in a CSV or TSV file, whose header names the fields of each row."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click

from skainet_cli.entries.layout import Layout
from skainet_cli.entries.lines import LONGEST_LINE

_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
_SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\x1f"
"""For a table of one column, whose cells may hold any of the others without quotes."""
_MAX_TITLE_LINES = 50


class Header(NamedTuple):
    """The row that names the columns."""

    number: int
    """Its line in the file, from 1."""
    names: list[str]
    separator: str
    is_padded: bool
    """Whether spaces follow the separators."""


def find_header(path: Path, lines: Iterable[str], layout: Layout) -> Header | None:
    """The row with a required column, or None if the file is not a table.

    A file that is named as a table must have one, perhaps below a title. In any other it must come
    first, and look like no sentence.
    """
    is_named_table = path.suffix.lower() in _SUFFIXES
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for number, line in islice(filled, _MAX_TITLE_LINES if is_named_table else 1):
        header = _as_header(number, line, layout)
        if header and (is_named_table or all(_is_one_name(n, layout) for n in header.names)):
            _refuse_repeated_names(path, header.names)
            return header
    if is_named_table:
        names = " or ".join(f'"{name}"' for name in layout.required)
        raise click.ClickException(f"{path} has no column named {names}; {layout.hint}.")
    return None


def _as_header(number: int, line: str, layout: Layout) -> Header | None:
    csv.field_size_limit(LONGEST_LINE)
    for separator in [*(each for each in _SEPARATORS if each in line), _NO_SEPARATOR]:
        cells = next(csv.reader([line[:LONGEST_LINE]], delimiter=separator, skipinitialspace=True))
        names = [cell.strip() for cell in cells]
        if set(layout.required) & set(map(layout.known_name, names)):
            return Header(number, names, separator, f"{separator} " in line)
    return None


def _is_one_name(name: str, layout: Layout) -> bool:
    return " " not in name or layout.known_name(name) is not None


def _refuse_repeated_names(path: Path, names: list[str]) -> None:
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise click.ClickException(f"{path} has two columns named {name!r}; rename one.")
        seen.add(name)


def rows(
    file_name: str, header: Header, lines: Iterable[str]
) -> Iterator[tuple[int, dict[str, str], str]]:
    """For each row that is not blank: its line's number, its cells by column, and any fault."""
    reader = csv.reader(
        islice(lines, header.number, None),
        delimiter=header.separator,
        skipinitialspace=header.is_padded,
        strict=True,
    )
    names = [name or f"column {index}" for index, name in enumerate(header.names, 1)]
    number = header.number + 1
    try:
        for cells in reader:
            bare = [cell.strip().lstrip("\ufeff") for cell in cells]
            if any(bare) and bare != header.names:  # joined files repeat their header
                fault = _too_long(header) if any(bare[len(names) :]) else ""
                yield number, dict(zip(names, cells, strict=False)), fault
            number = header.number + reader.line_num + 1
    except csv.Error as error:
        cause = "text follows a closing quote" if "expected after" in str(error) else error
        raise click.ClickException(
            f"The row at line {number} of {file_name} cannot be read ({cause}); put a cell that "
            "has quotes between quotes, and double those inside it."
        ) from None


def _too_long(header: Header) -> str:
    return f"The row has more cells than the header; quote a cell that holds {header.separator!r}."
