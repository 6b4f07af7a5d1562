"""JSON and errors as they go over the wire."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

import skainet

Json = dict[str, Any]

encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
"""As ASCII, since some clients take U+2028 and its like for the end of an event's line."""

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


def json_response(
    content: Json, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(encode(content), status, headers, "application/json")


class ApiError(Exception):
    """A refusal or a failure, in OpenAI's form."""

    def __init__(
        self, status: int, message: str, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        usual = "invalid_request_error" if status < 500 else "server_error"
        kind = _ERROR_TYPES.get(status, usual)
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    @classmethod
    def of(cls, error: Exception) -> "ApiError":
        match error:
            case ApiError():
                return error
            case HTTPException(status_code=404):
                message = (
                    "There is no such path; the API is /v1/chat/completions, /v1/completions, "
                    "/v1/embeddings and /v1/models."
                )
                return cls(404, message, code="unknown_url")
            case HTTPException():
                return cls(error.status_code, f"{error.detail}.")
            case skainet.ContextLengthError():
                return cls(400, str(error), code="context_length_exceeded")
            case skainet.ArgumentError() | skainet.TemplateError():
                return cls(400, str(error))
            case skainet.SkainetError():
                return cls(500, str(error))
        return cls(500, "The server failed; its log has the cause.")

    def response(self) -> Response:
        return json_response(self.body, self.status, _ERROR_HEADERS.get(self.status))
