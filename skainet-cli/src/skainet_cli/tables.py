"""Tables and bars. Their libraries are imported on use, so that `skainet --help` is quick."""

import shutil
import sys
from collections.abc import Container, Iterable, Sequence
from typing import Any

from skainet_cli.terminal import one_line, say

_UNLIMITED_WIDTH = 10_000
_BAR_WIDTH = 20


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Container[int] = ()
) -> None:
    """Print a table, with the columns `right` aligned so. Cells are never markup; None is blank."""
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


def progress_bar(total: int | None, unit: str, *, initial: int = 0, is_wanted: bool = True) -> Any:
    """A tqdm bar on stderr, which shows only if that is a terminal."""
    from tqdm import tqdm

    # Unless it is given a height, tqdm draws nothing on a terminal that reports no size.
    disable = None if is_wanted else True
    return tqdm(total=total, unit=unit, initial=initial, smoothing=0, nrows=2, disable=disable)


def bar(share: float, taken: int) -> str:
    """A bar for a share from 0 to 1, on a line whose other cells are `taken` characters wide."""
    room = shutil.get_terminal_size().columns - taken if sys.stdout.isatty() else _BAR_WIDTH
    block = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    return block * round(share * max(1, min(room, _BAR_WIDTH))) or "|"
