"""The pictures of a line: putting them in its messages, and noticing that their files changed."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import skainet
from skainet_cli.entries.lines import Json

_URL = re.compile(r"data:|[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_SOURCE_KEYS = ("image", "path", "url")
_SAMPLE_BYTES = 64 << 10


def with_images(messages: Any, images: list[str]) -> Any:
    """The messages with these pictures at the start of the user's last one."""
    if not images:
        return messages
    for index in reversed(range(len(messages) if isinstance(messages, list) else 0)):
        match messages[index]:
            case {"role": "user", "content": content} as message:
                parts = [{"type": "image", "image": image} for image in images]
                parts += content if isinstance(content, list) else [content]
                return [*messages[:index], message | {"content": parts}, *messages[index + 1 :]]
    raise skainet.ArgumentError("The line has an image, but no message of the user's to put it in.")


def anchor_paths(messages: Any, folder: Path) -> dict[str, Path]:
    """Make the paths in the messages' image parts start at a folder. Return them by name."""
    files = {}
    for part in _image_parts(messages):
        for key in _SOURCE_KEYS:
            if isinstance(name := part.get(key), str) and not _URL.match(name):
                files[name] = _located(name, folder)
                part[key] = str(files[name])
    return files


def _image_parts(messages: Any) -> Iterator[Json]:
    for message in messages if isinstance(messages, list) else ():
        content = message.get("content") if isinstance(message, dict) else None
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, dict) and part.get("type") == "image":
                yield part


def digest_of(path: Path) -> str | None:
    """A hash of a file's size, start and end, or None if it cannot be read.

    Pictures are compressed, so an edit changes these. Whole files would make resuming slow.
    """
    with suppress(OSError, ValueError), path.open("rb") as file:
        start, size = file.read(_SAMPLE_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _SAMPLE_BYTES))
        return hashlib.sha256(b"%d " % size + start + file.read()).hexdigest()[:16]
    return None


def have_changed(digests: dict[str, str], folder: Path) -> bool:
    """Whether any file now holds another picture. One that is gone leaves its answer standing."""
    return any(
        digest_of(_located(name, folder)) not in (old, None) for name, old in digests.items()
    )


def _located(name: str, folder: Path) -> Path:
    return folder / os.path.expanduser(name)  # noqa: PTH111 - Path's can fail
