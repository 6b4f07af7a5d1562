"""The output of a job: a file that is only appended to, and is its own record of progress."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import click


class Results:
    """The file of a job, locked against a second run."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.n_records = self.n_errors = 0
        self.first_error: dict[str, Any] | None = None

    def resume(self, stamps: Iterable[dict[str, Any]]) -> None:
        """Count the records so far. Each must begin with its stamp, or nothing is touched."""
        file = self._file
        file.seek(0)
        for stamp in stamps:
            start, expected = file.tell(), json.dumps(stamp).removesuffix("}").encode()
            found = file.read(len(expected))
            if not expected.startswith(found):
                raise self._foreign()
            record = found + file.readline()
            if not record.endswith(b"\n"):  # the end, or a record that a kill has cut short
                file.truncate(start)
                return
            try:
                self._count(record)
            except ValueError:
                raise self._foreign() from None
        if file.read(1):
            raise self._foreign()

    def append(self, record: str) -> None:
        self._file.write(record.encode() + b"\n")
        self._file.flush()
        self._count(record)

    def _count(self, record: str | bytes) -> None:
        if "error" in (fields := json.loads(record)):
            self.n_errors += 1
            self.first_error = self.first_error or fields
        self.n_records += 1

    def _foreign(self) -> click.ClickException:
        return click.ClickException(
            f"Line {self.n_records + 1} of {self._file.name} is not a result of this input, model "
            "and options, so the file is left alone; choose another name for the output."
        )


@contextlib.contextmanager
def open_results(path: Path, input_path: Path) -> Iterator[Results]:
    if path.exists() and path.samefile(input_path):
        raise click.ClickException(f"{path} is the input; choose another name for the output.")
    if path.exists() and not path.is_file():
        raise click.ClickException(f"{path} must be a regular file, so that a job can resume.")
    with path.open("a+b") as file:
        try:
            _lock(file)
        except (BlockingIOError, PermissionError):
            raise click.ClickException(
                f"Another job is writing {path}; let it end first."
            ) from None
        yield Results(file)
        os.fsync(file.fileno())


def _lock(file: BinaryIO) -> None:
    """The system lets go of this lock when the process dies, however it does."""
    if sys.platform == "win32":
        import msvcrt

        file.seek(0)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
