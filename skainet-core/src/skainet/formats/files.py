"""What all readers share: mapping a file, reading JSON, and saying what is wrong with either."""

import json
import mmap
import re
import reprlib
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from skainet import win32
from skainet.errors import ModelFileError, SourceError
from skainet.formats.mapped import MappedFile
from skainet.formats.watch import report_mapped

MAX_JSON_BYTES = 16 << 20
MAX_NAME_LENGTH = 1024

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_REPR = reprlib.Repr()
_REPR.maxstring = 120
_REPR.maxlevel = 2

# What people find under a model's name, by its first bytes in lower case.
_IMPOSTORS = {
    (b"version https://git-lfs",): "is a Git LFS pointer; run `git lfs pull` to get the real file",
    (b"<!doctype", b"<html", b"<head", b"<?xml"): (
        "is an HTML or XML page, probably a server's error page; download the file itself again"
    ),
    (b"entry not found", b"repository not found", b"invalid username", b'{"error"'): (
        "is a server's error message; check the address and download the file again"
    ),
    (b"access to model",): "is a server's refusal of a gated model; download it with a token",
    (b"found. redirecting", b"temporary redirect"): (
        "is a server's redirect; download it again and follow redirects, as `curl -L` does"
    ),
    (bytes(256),): "starts with zeros, as an interrupted download does; download it again",
    (b"pk\x03\x04",): "is a zip archive or a PyTorch checkpoint; use SafeTensors or GGUF weights",
    (b"lmgg", b"fmgg", b"tjgg"): "is in the GGML format that GGUF replaced; use a GGUF file",
}


def quoted(value: object) -> str:
    """A value from a file, fit for a message: short, and with control characters escaped."""
    return _REPR.repr(value)


def damaged(path: Path, cause: str) -> ModelFileError:
    """The error for a file whose contents are wrong."""
    return ModelFileError(f"{path} is damaged: {cause}; download or convert it again.")


def truncated(path: Path, what: str, end: int, size: int) -> ModelFileError:
    """The error for a file that ends before `what` does."""
    return ModelFileError(
        f"{path} is truncated: {what} ends at byte {end:,}, beyond the file's {size:,} bytes; "
        "download it again."
    )


def names_in(folder: Path) -> list[str]:
    """The names in a folder, less macOS's ._ files and any that could not be printed."""
    names = (path.name for path in folder.iterdir())
    return sorted(name for name in names if name.isprintable() and not name.startswith("._"))


def checked_name(path: Path, name: object, what: str) -> str:
    """A name that any later message or listing may print as it is."""
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise damaged(path, f"{what} is {quoted(name)}, which is not a printable name")
    return name


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the system's failures to read a path into ours."""
    try:
        yield
    except FileNotFoundError:
        if path.is_symlink():
            raise SourceError(
                f"{path} is a link to {quoted(str(path.readlink()))}, which does not exist; copy "
                "the file itself rather than a link to it."
            ) from None
        raise SourceError(f"{path} does not exist: no such file or folder.") from None
    except OSError as error:
        raise SourceError(f"{path} cannot be read: {error.strerror or error}.") from None


def map_file(path: Path) -> MappedFile:
    """A read-only mapping, which closes with its last user. Well-known non-models are named."""
    with reading(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise ModelFileError(f"{path} is not a regular file, so it cannot be mapped.")
        try:
            mapping = MappedFile(path)
        except ValueError:
            raise ModelFileError(f"{path} is empty (0 bytes); download it again.") from None
        report_mapped(mapping)
    start = mapping[:256].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for beginnings, verdict in _IMPOSTORS.items():
        if start.startswith(beginnings):
            raise ModelFileError(f"{path} {verdict}.")
    return mapping


def release(mapping: mmap.mmap, end: int) -> None:
    """Lets the pages before `end` leave resident memory. They come back if they are read again."""
    if sys.platform == "win32":
        win32.evict(np.frombuffer(mapping, np.uint8)[:end])
    else:
        mapping.madvise(mmap.MADV_DONTNEED, 0, end)


def read_text(path: Path) -> str:
    try:
        with reading(path):
            return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise damaged(path, f"it is not UTF-8 at byte {error.start:,}") from None


def parse_json(
    path: Path, data: bytes, what: str, parse_float: Callable[[str], float] = float
) -> Any:
    try:
        content = json.loads(data.decode("utf-8-sig"), parse_float=parse_float)
        if _SURROGATE_ESCAPE.search(data):
            json.dumps(content, ensure_ascii=False).encode()  # fails on half a pair: no character
    except RecursionError:
        raise damaged(path, f"{what} is nested too deeply") from None
    except ValueError as error:
        raise damaged(path, f"{what} is not valid JSON ({error})") from None
    return content


def _whole_as_int(text: str) -> float:
    """JSON has one type of number, and some writers spell 3 as 3.0."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def read_json(path: Path, kind: type[dict[str, Any] | list[Any]] = dict) -> Any:
    """A JSON file of settings, which must hold an object (or, if asked, a list)."""
    with map_file(path) as mapping:
        if len(mapping) > MAX_JSON_BYTES:
            raise damaged(path, f"it is larger than the limit of {MAX_JSON_BYTES >> 20} MB")
        content = parse_json(path, mapping[:], "it", _whole_as_int)
    if not isinstance(content, kind):
        raise damaged(path, f"it does not hold a JSON {'object' if kind is dict else 'list'}")
    return content
