"""The pictures of a request. They are taken only as data, and within limits.

Every dialect's messages pass through here. The Python API would open a path in an image part, so
each such part is replaced by one that holds nothing but bytes.
"""

import re
from typing import Any, TypeGuard

import skainet
from skainet_cli.server.errors import ApiError
from skainet_cli.server.wire import Json

MAX_PICTURES = 100
MAX_PIXELS = 512_000_000
_DATA_URL = re.compile(r"data:[^,]{0,200},", re.IGNORECASE)


def has_pictures(messages: list[Any]) -> bool:
    """Whether any of the messages has an image part."""
    values = (value for each in messages if isinstance(each, dict) for value in each.values())
    return any(map(_holds_picture, values))


def with_pictures_read(messages: list[Any]) -> list[Any]:
    """The messages with each picture as bytes. Only the pictures' headers are decoded."""
    images: list[skainet.ImageFile] = []

    def read(part: object) -> object:
        if not _is_picture(part):
            return part
        name = f"Picture {len(images) + 1}"
        images.append(skainet.read_image(_data_url(part, name), name=name))
        _check_limits(images)
        return {"type": "image", "image": images[-1].data}

    def field(value: object) -> object:
        return list(map(read, _parts(value))) if _holds_picture(value) else value

    return [
        {key: field(value) for key, value in each.items()} if isinstance(each, dict) else each
        for each in messages
    ]


def _parts(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_picture(part: object) -> TypeGuard[Json]:
    return isinstance(part, dict) and part.get("type") in ("image", "image_url")


def _holds_picture(value: object) -> bool:
    return any(map(_is_picture, _parts(value)))


def _data_url(part: Json, name: str) -> str:
    """The part's `data:` URL. The refusal of anything else quotes nothing, since it is logged."""
    url = part.get("image_url") or part.get("image") or part.get("url")
    url = url.get("url") if isinstance(url, dict) else url
    if isinstance(url, str) and _DATA_URL.match(url):
        return url
    message = (
        f"{name} is not in the request, and the server opens no URL, path or file id; send the "
        "image itself, as base64 or a data: URL."
    )
    raise ApiError(400, message, code="invalid_image_url")


def _check_limits(images: list[skainet.ImageFile]) -> None:
    if len(images) > MAX_PICTURES or sum(image.n_pixels for image in images) > MAX_PIXELS:
        message = (
            f"A request may have {MAX_PICTURES} images, with {MAX_PIXELS:,} pixels in all; send "
            "fewer or smaller ones."
        )
        raise ApiError(400, message, code="too_many_images")
