"""What a command looks for in the entries of its file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from skainet_cli.entries.lines import Json


@dataclass(frozen=True)
class Layout:
    """The columns or fields that a command needs, and how it reads a table's row."""

    required: tuple[str, ...]
    """A table needs one of these columns. A line of plain text, or a bare string, is the first."""
    known_name: Callable[[str], str | None]
    """The field that a column's name stands for, if any."""
    row_fields: Callable[[Mapping[str, str]], Json]
    """The fields of a table's row, from its cells by column."""
    hint: str
    """What to do about a table that has no required column."""
