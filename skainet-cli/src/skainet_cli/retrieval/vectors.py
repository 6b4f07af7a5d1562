"""Writes vectors as they come: as JSON Lines, one JSON list or a NumPy array."""

from __future__ import annotations

import contextlib
import io
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

import skainet

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Batches = Iterable["NDArray[np.float32]"]
Writer = Callable[[BinaryIO, Batches], None]


def write_json_lines(file: BinaryIO, batches: Batches) -> None:
    for batch in batches:
        file.writelines(json.dumps(vector.tolist()).encode() + b"\n" for vector in batch)
        file.flush()


def write_json_list(file: BinaryIO, batches: Batches) -> None:
    vectors = (vector for batch in batches for vector in batch)
    for index, vector in enumerate(vectors):
        file.write((b", " if index else b"[") + json.dumps(vector.tolist()).encode())
    file.write(b"]\n")
    file.flush()


def write_npy(file: BinaryIO, batches: Batches) -> None:
    """Write a NumPy array. Its header comes last, so that what a killed run leaves is invalid."""
    n_rows = width = 0
    for batch in batches:
        if not n_rows:
            width = batch.shape[1]
            file.seek(len(_npy_header(0, width)))
        file.write(batch.astype("<f4", copy=False).tobytes())
        n_rows += len(batch)
    file.seek(0)
    file.write(_npy_header(n_rows, width))


def _npy_header(n_rows: int, width: int) -> bytes:
    """A .npy header, which NumPy pads to the same length for any number of rows."""
    from numpy.lib.format import write_array_header_1_0

    header, fields = io.BytesIO(), {"descr": "<f4", "fortran_order": False}
    write_array_header_1_0(header, fields | {"shape": (n_rows, width)})
    return header.getvalue()


_WRITERS: dict[str, Writer] = {
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".json": write_json_list,
    ".npy": write_npy,
}


def writer_for(path: Path | None, as_json: bool) -> Writer:
    """The format that a file's name asks for, or that of stdout."""
    if path is None:
        return write_json_list if as_json else write_json_lines
    writer = _WRITERS.get(path.suffix.lower())
    if writer is None or (as_json and writer is not write_json_list):
        raise click.UsageError("--output must end in .npy or .jsonl, or in .json as with --json.")
    return writer


def check_output(path: Path, input_path: Path | None) -> None:
    """Refuse to replace the input, be it a named file or stdin, or what is not a regular file."""
    if not path.exists():
        return
    if not path.is_file():
        raise click.ClickException(f"{path} is not a regular file; leave --output out for stdout.")
    inputs = [input_path.stat()] if input_path and input_path.exists() else []
    with contextlib.suppress(OSError, ValueError, AttributeError):  # stdin is closed, or no file
        inputs.append(os.fstat(sys.stdin.fileno()))
    if any(os.path.samestat(path.stat(), each) for each in inputs):
        raise click.ClickException(f"{path} is the input; choose another name for the output.")


@contextlib.contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """Open stdout, or a temporary file that replaces `path` only when it is whole."""
    if path is None:
        yield sys.stdout.buffer
        return
    target = path.resolve()  # a link stays a link
    with skainet.atomically(target) as temporary, temporary.open("wb") as file:
        if target.exists():
            shutil.copymode(target, temporary)
        yield file
