"""Noticing that a model's mapped files have changed, before they are read again.

A mapping shows whatever is written to its file, and reading one past a new end is a bus error.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from skainet.errors import ModelChangedError
from skainet.formats.leases import Lease
from skainet.formats.mapped import MappedFile

Check = Callable[[], None]
"""Raises `ModelChangedError` if a watched file has changed."""

_on_mapped: ContextVar[Callable[[MappedFile], None] | None] = ContextVar("on_mapped", default=None)


class Watch:
    """The mapped files of one model, for as long as they are in use."""

    def __init__(self) -> None:
        self._files: weakref.WeakSet[MappedFile] = weakref.WeakSet()

    @contextmanager
    def reading(self) -> Iterator[Check]:
        """Give a check to call before each read of the files, and watch those mapped in the block.

        Where there are leases, a writer waits from one check until the next, or the block's end.
        """
        leases: dict[MappedFile, Lease] = {}

        def check_file(file: MappedFile) -> None:
            lease = leases.get(file) or leases.setdefault(file, Lease(file.descriptor))
            if not lease.is_intact():
                lease.renew()
                if file.has_changed():
                    leases.pop(file).close()
                    raise ModelChangedError(
                        f"{file.path} has changed since the model was loaded; load it again. To "
                        "replace a model that is in use, write a new file and rename that."
                    )

        def check() -> None:
            for file in self._files:
                if not file.closed:
                    check_file(file)

        def add(file: MappedFile) -> None:
            self._files.add(file)
            check_file(file)

        token = _on_mapped.set(add)
        try:
            yield check
        finally:
            _on_mapped.reset(token)
            for lease in leases.values():
                lease.close()


def report_mapped(file: MappedFile) -> None:
    """Tell the watch whose `reading` block this thread is in, if there is one."""
    if add := _on_mapped.get():
        add(file)
