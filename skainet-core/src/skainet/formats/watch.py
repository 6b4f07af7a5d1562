"""Noticing that a model's mapped files have changed, before they are read again.

A mapping shows whatever is written to its file, and reading one past a new end is a bus error.
"""

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from skainet.errors import ModelChangedError
from skainet.formats.leases import Lease
from skainet.formats.mapped import MappedFile

_WRITER_SECONDS = 0.5

Check = Callable[[], None]
"""Raises `ModelChangedError` if a watched file has changed."""

_on_mapped: ContextVar[Callable[[MappedFile], None] | None] = ContextVar("on_mapped", default=None)


class Watch:
    """The mapped files of one model, for as long as they are in use."""

    def __init__(self) -> None:
        self._files: weakref.WeakSet[MappedFile] = weakref.WeakSet()
        self._left_open: set[Path] = set()
        """Files that a writer keeps open without changing them, which are not waited for again."""

    @contextmanager
    def reading(self) -> Iterator[Check]:
        """Give a check to call before each read of the files, and watch those mapped in the block.

        Where there are leases, a writer waits from one check until the next, or the block's end.
        """
        leases: dict[MappedFile, Lease] = {}

        def check() -> None:
            # All broken leases go first, as a writer may be waiting for several on one file.
            for file in [file for file, lease in leases.items() if not lease.is_intact()]:
                leases.pop(file).release()
            for file in self._files:
                if not (file.closed or file in leases):
                    leases[file] = self._verify(file)

        def add(file: MappedFile) -> None:
            self._files.add(file)
            check()

        token = _on_mapped.set(add)
        try:
            yield check
        finally:
            _on_mapped.reset(token)
            for lease in leases.values():
                lease.release()

    def _verify(self, file: MappedFile) -> Lease:
        """Lease a file if it is unchanged. A new writer is first given time to change it."""
        deadline = time.monotonic() + (0 if file.path in self._left_open else _WRITER_SECONDS)
        while True:
            lease = Lease(file.descriptor)
            if file.has_changed():
                lease.release()
                raise ModelChangedError(
                    f"{file.path} has changed since the model was loaded; load it again. To "
                    "replace a model that is in use, write a new file and rename that."
                )
            if not lease.met_a_writer:
                self._left_open.discard(file.path)
                return lease
            if time.monotonic() >= deadline:
                self._left_open.add(file.path)
                return lease
            time.sleep(_WRITER_SECONDS / 100)


def report_mapped(file: MappedFile) -> None:
    """Tell the watch whose `reading` block this thread is in, if there is one."""
    if add := _on_mapped.get():
        add(file)
