"""How large a request's body may be. Only pictures may take it past the limit for text."""

import string

from skainet_cli.server.errors import ApiError

MAX_BODY_BYTES = 64 << 20
MAX_TEXT_BYTES = 8 << 20
_BASE64 = (string.ascii_letters + string.digits + "+/").encode()
_PICTURE_KEYS = frozenset({"url", "image_url", "image", "images", "data"})


def check_body_size(n_bytes: int) -> None:
    _check(n_bytes, MAX_BODY_BYTES, "The body")


def check_unparsed_text(body: bytes) -> None:
    """Refuse a body with too much that cannot be base64, which would be slow to parse."""
    if len(body) > MAX_TEXT_BYTES:
        _check_text(len(body.translate(None, _BASE64)))


def check_parsed_text(body: bytes, data: object) -> None:
    """Refuse a body with too much outside the fields that hold pictures."""
    if len(body) > MAX_TEXT_BYTES:
        # Some writers of JSON escape each slash, and some break base64 into lines.
        _check_text(len(body) - body.count(b"\\") - _picture_bytes(data))


def _picture_bytes(value: object, key: str = "") -> int:
    if isinstance(value, dict):
        return sum(map(_picture_bytes, value.values(), value))
    if isinstance(value, list):
        return sum(_picture_bytes(item, key) for item in value)
    return len(value) if isinstance(value, str) and key in _PICTURE_KEYS else 0


def _check_text(n_bytes: int) -> None:
    _check(n_bytes, MAX_TEXT_BYTES, "Apart from images, the body")


def _check(n_bytes: int, most: int, what: str) -> None:
    if n_bytes > most:
        message = f"{what} is larger than {most >> 20} MiB; send less at a time."
        raise ApiError(413, message, code="request_too_large")
