"""Pictures that users hand to a command: by name, pasted into a terminal, or piped in."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

import skainet
from skainet_cli.inputs import text_of
from skainet_cli.messages import image_part, text_part


def user_message(text: str, images: Sequence[skainet.ImageFile]) -> dict[str, Any]:
    """A user's message, which can be saved as JSON. Its pictures come before its text."""
    parts = [image_part({"url": image.data_url}) for image in images]
    return {"role": "user", "content": [*parts, text_part(text)] if parts else text}


def text_or_picture(piped: bytes) -> str | skainet.ImageFile:
    """Read piped bytes as text or a picture. If they are neither, the error is the likelier's."""
    try:
        text = text_of(piped)
    except click.ClickException:
        try:
            return skainet.read_image(piped, name="The input")
        except skainet.ArgumentError:
            if b"\0" in piped:
                raise
        raise
    if "\0" in text:  # a small picture may happen to be valid UTF-8
        with suppress(skainet.ArgumentError):
            return skainet.read_image(piped)
    return text


def pasted_paths(text: str) -> list[str]:
    """The paths in a line as terminals paste them: bare, quoted, escaped or as file: URLs."""
    words = [text]
    if not os.path.exists(os.path.expanduser(text)):  # noqa: PTH110, PTH111 - Path's can fail
        with suppress(ValueError):  # a lone quote is part of a name
            is_posix = os.name != "nt"
            words = [w if is_posix else w.strip("\"'") for w in shlex.split(text, posix=is_posix)]
    return [_path_of(word) for word in words]


def _path_of(word: str) -> str:
    from urllib.request import url2pathname

    for prefix in ("file://localhost/", "file:///"):
        if word.startswith(prefix):
            return url2pathname(word[len(prefix) - 1 :])
    return word
