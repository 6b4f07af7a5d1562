"""The output of a job: a record for each line, in order, which also shows how far it has got."""

import contextlib
import json
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import click

import skainet
from skainet_cli.entries.lines import Json, Line
from skainet_cli.jobs.job import Job

_SECONDS_BETWEEN_REWRITES = 60
_LOCKED_BYTE = 1 << 40
"""On Windows nobody else can read a locked byte, so it lies far beyond the records."""


class Results:
    """The file of a job, locked against a second run. New records are appended to it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = _open_locked(path)
        self.n_records = 0
        self.to_redo: set[int] = set()
        """The indices of the records that this run may improve."""
        self._redone: dict[int, bytes] = {}
        self._rewritten_at = time.monotonic()

    def resume(self, job: Job, lines: Iterable[Line]) -> None:
        """Count the records so far. Each must be this job's for its line, or nothing is touched."""
        file = self._file
        file.seek(0)
        for line in lines:
            start, opening = file.tell(), b'{"index": %d, "key": "' % line.position
            if not opening.startswith(found := file.read(len(opening))):
                raise self._foreign()
            found += file.readline()
            if not found.endswith(b"\n"):  # the end, or a record that a kill has cut short
                key = found[len(opening) :].partition(b'"')[0].decode(errors="replace")
                if not any(each.startswith(key) for each in job.keys(line)):
                    raise self._foreign()
                file.truncate(start)
                return
            record = self._parsed(found)
            # An error holds no work, so its line may have been corrected.
            if record["key"] not in job.keys(line) and "error" not in record:
                raise self._foreign()
            if job.should_redo(line, record):
                self.to_redo.add(line.position)
            self.n_records += 1
        if file.read(1):
            raise self._foreign()

    def add(self, index: int, record: str) -> None:
        """Take the next record, or one in place of an earlier record."""
        data = record.encode() + b"\n"
        if index < self.n_records:
            self._redone[index] = data
            if time.monotonic() - self._rewritten_at > _SECONDS_BETWEEN_REWRITES:
                self._rewrite()
            return
        self._rewrite()
        self._file.write(data)
        self._file.flush()
        self.n_records += 1

    def errors(self) -> Iterator[Json]:
        """The records that hold an error."""
        self._rewrite()
        self._file.seek(0)
        records = (json.loads(data) for data in self._file if b'"error": ' in data)
        return (record for record in records if "error" in record)

    def close(self) -> None:
        try:
            self._rewrite()
            skainet.flush_to_disk(self._file.fileno())
        finally:
            self._file.close()

    def _rewrite(self) -> None:
        """Put the redone records in place, through a copy, so that a kill loses no other."""
        redone, self._redone = self._redone, {}
        if not redone:
            return
        self._file.seek(0)
        changed = {i for i, old in enumerate(self._file) if i in redone and _differ(old, redone[i])}
        if changed:
            path = self._path.resolve()
            temporary = path.with_name(f".{path.name}.partial")
            self._file.seek(0)
            try:
                with temporary.open("wb") as file:
                    shutil.copymode(path, temporary)
                    for index, old in enumerate(self._file):
                        file.write(redone[index] if index in changed else old)
                    file.flush()
                    skainet.flush_to_disk(file.fileno())
                self._file.close()  # Windows replaces no file that is open
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
                if self._file.closed:
                    self._file = _open_locked(self._path)
        self._rewritten_at = time.monotonic()

    def _parsed(self, data: bytes) -> Json:
        try:
            record: Json = json.loads(data)
        except ValueError:
            raise self._foreign() from None
        return record

    def _foreign(self) -> click.ClickException:
        return click.ClickException(
            f"Line {self.n_records + 1} of {self._path} is not a result of this input, model "
            "and options, so the file is left alone; choose another name for the output."
        )


def _differ(old: bytes, new: bytes) -> bool:
    """Whether two records differ in more than their keys."""
    return bool(json.loads(old) | {"key": None} != json.loads(new) | {"key": None})


def open_results(path: Path, input_path: Path) -> contextlib.closing[Results]:
    if path.exists() and path.samefile(input_path):
        raise click.ClickException(f"{path} is the input; choose another name for the output.")
    if path.exists() and not path.is_file():
        raise click.ClickException(f"{path} must be a regular file, so that a job can resume.")
    return contextlib.closing(Results(path))


def _open_locked(path: Path) -> BinaryIO:
    """Open for appending. The system lets go of the lock when the process dies, however it does."""
    file = path.open("a+b")
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(_LOCKED_BYTE)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            file.seek(0)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        file.close()
        raise click.ClickException(f"Another job is writing {path}; let it end first.") from None
    return file
