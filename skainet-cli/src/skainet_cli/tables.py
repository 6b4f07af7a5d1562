"""Tables and bars. rich is imported on use, as `skainet --help` must not wait for it."""

import shutil
import sys
from collections.abc import Container, Iterable, Sequence

from skainet_cli.terminal import one_line, say

_UNLIMITED_WIDTH = 10_000
_BAR_WIDTH = 20


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Container[int] = ()
) -> None:
    """Cells are text, never markup, and None is blank. `right` has the columns of figures."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(headings))
    for index, heading in enumerate(headings):
        justify_right = index in right
        table.add_column(
            Text(one_line(heading)), justify="right" if justify_right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text("" if cell is None else one_line(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH, color_system=None)
    with console.capture() as capture:
        console.print(table)
    say("\n".join(line.rstrip() for line in capture.get().splitlines()))


def bar(share: float, taken: int) -> str:
    """A bar for a share from 0 to 1, on a line whose other cells are `taken` characters wide."""
    room = shutil.get_terminal_size().columns - taken if sys.stdout.isatty() else _BAR_WIDTH
    block = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    return block * round(share * max(1, min(room, _BAR_WIDTH))) or "|"
