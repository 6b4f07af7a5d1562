"""JSON and server-sent events as they go over the wire."""

import json
import secrets
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

Json = dict[str, Any]

encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
"""Encode JSON as ASCII, since some clients take U+2028 and its like for the end of a line."""


def json_response(
    content: Json, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(encode(content), status, headers, "application/json")


def response_with_list(fields: Json, key: str, items: Iterable[str]) -> Response:
    """A JSON response with some fields, and a list of items that are JSON already."""
    body = f"{encode(fields)[:-1]},{encode(key)}:[{','.join(items)}]}}"
    return Response(body, media_type="application/json")


def timestamp(seconds: float) -> str:
    """A POSIX time as RFC 3339 writes it."""
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def event(data: Json) -> str:
    """A server-sent event without a name."""
    return f"data: {encode(data)}\n\n"


def named_event(name: str, /, **fields: Any) -> str:
    """A server-sent event whose name is also the `type` of its data."""
    return f"event: {name}\n{event({'type': name, **fields})}"


def new_id(prefix: str) -> str:
    """An id that nobody can guess."""
    return prefix + secrets.token_hex(16)
