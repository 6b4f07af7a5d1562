"""Gets a picture from what a message gives: a path, bytes, a `data:` URL or a PIL image."""

import base64
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

from PIL.Image import Image

from skainet.errors import ArgumentError
from skainet.pictures.decoding import SIGNATURE_BYTES, Picture, reader_for

_URL = re.compile(r"data:|[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_DATA_URL = re.compile(r"data:[^,]*?(;\s*base64)?,", re.IGNORECASE)


def read_picture(part: Mapping[str, Any], where: str) -> Picture:
    """The picture of a message's part. A part of type "image_url" never opens a file."""
    name = f"The picture in {where}"
    if part["type"] == "image_url":
        url = part.get("image_url")
        return Picture(_data_of(url.get("url") if isinstance(url, Mapping) else url, name), name)
    given = next((part[key] for key in ("image", "path", "url") if key in part), None)
    return (
        Picture(given, name) if isinstance(given, Image) else Picture(*file_contents(given, name))
    )


def file_contents(given: object, name: str) -> tuple[bytes, str]:
    """The bytes that a path, a `data:` URL or a buffer holds, and what errors should call them."""
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given), name
    if isinstance(given, str) and _URL.match(given):
        return _data_of(given, name), name
    if isinstance(given, str | os.PathLike):
        name = f"The picture {os.fsdecode(given)[:200]!r}"
        return _contents(os.fsdecode(given), name), name
    raise ArgumentError(
        f'{name} needs a path, bytes or a PIL image as its "image", not {type(given).__name__}.'
    )


def _data_of(url: object, name: str) -> bytes:
    if not isinstance(url, str) or not (header := _DATA_URL.match(url)):
        raise ArgumentError(
            f"{name} is at {url!r:.80}, which is not opened; give the picture itself, as a "
            "URL like data:image/png;base64,..."
        )
    try:
        data = unquote_to_bytes(url[header.end() :])
        if not header[1]:
            return data
        digits = b"".join(data.split()).rstrip(b"=")
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True)
    except ValueError:
        raise ArgumentError(f"{name} has a data: URL that is not valid base64.") from None


def _contents(path: str, name: str) -> bytes:
    """The bytes of a file, unless its first few show that it is no picture."""
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:  # noqa: PTH111 - Path's can fail
            start = file.read(SIGNATURE_BYTES)
            reader_for(start, name)
            return start + file.read()
    except ArgumentError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ArgumentError(f"{name} cannot be read: {cause}.") from None
