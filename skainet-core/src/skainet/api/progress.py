"""Progress bars, and the `progress` argument of long calls."""

import contextlib
from collections.abc import Callable, Iterator

from skainet.errors import ArgumentError

Report = Callable[[int, int], object]
Progress = bool | Report | None
"""True for a bar on stderr, or a function that is called with (done, total)."""


@contextlib.contextmanager
def reporting(progress: Progress, unit: str) -> Iterator[Report | None]:
    """Turn a `progress` argument into a function to report to, or None."""
    if callable(progress) or not progress:
        yield progress or None
        return
    if progress is not True:
        raise ArgumentError(f"progress must be True, False or a function, not {progress!r}.")
    from tqdm import tqdm

    with tqdm(unit=unit) as bar:

        def report(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report


@contextlib.contextmanager
def stage_bar(name: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Show a stage's progress and its time left, on a terminal. Yields what advances it."""
    from tqdm import tqdm

    with tqdm(desc=name, total=total, unit=unit, unit_scale=total > 999, disable=None) as bar:
        yield bar.update
