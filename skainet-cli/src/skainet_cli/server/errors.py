"""Refusals and failures, in the form and wording that each protocol's clients recognise."""

import re

from starlette.exceptions import HTTPException
from starlette.responses import Response

import skainet
from skainet_cli.server import log
from skainet_cli.server.wire import Json, json_response

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = _TYPES | {
    404: "not_found_error",
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}
_QUOTED = re.compile(r"""(?<!\w)(['"]).*\1(?!\w)""", re.DOTALL)


class ApiError(Exception):
    """A refusal or a failure. `code` and `param` are as OpenAI has them."""

    def __init__(
        self, status: int, message: str, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.code, self.param = status, message, code, param
        self.reason = message
        """What the log says."""
        self.overflow: skainet.ContextLengthError | None = None

    @classmethod
    def of(cls, error: Exception) -> "ApiError":
        match error:
            case ApiError():
                return error
            case HTTPException(status_code=404):
                message = (
                    "There is no such path; chats go to /v1/chat/completions, /v1/responses, "
                    "/v1/messages or /api/chat, and models are managed with the skainet command."
                )
                return cls(404, message, code="unknown_url")
            case HTTPException():
                return cls(error.status_code, f"{error.detail}.")
            case skainet.SkainetError():
                return cls._of_model(error)
        return cls(500, "The server failed; its log has the cause.")

    @classmethod
    def _of_model(cls, error: skainet.SkainetError) -> "ApiError":
        match error:
            case skainet.ContextLengthError():
                converted = cls(400, str(error), code="context_length_exceeded")
                converted.overflow = error
            case skainet.ArgumentError() | skainet.TemplateError():
                converted = cls(400, str(error))
            case skainet.ModelChangedError():
                converted = cls(503, str(error), code="model_changed")
            case skainet.InsufficientMemoryError():
                converted = cls(503, str(error), code="insufficient_memory")
            case _:
                converted = cls(500, str(error))
        converted.reason = _QUOTED.sub("...", str(error))  # it may quote a message or an answer
        return converted

    def response(self, path: str) -> Response:
        """The response to a request for this path. The log gets the reason."""
        log.current.get().reason = self.reason
        return json_response(self._body(path), self.status, _HEADERS.get(self.status))

    def _body(self, path: str) -> Json:
        if path.startswith("/v1/messages"):
            return {"type": "error", "error": self.for_anthropic()}
        if path.startswith("/api/"):
            return {"error": self.for_ollama()}
        if path in ("/tokenize", "/detokenize", "/completion", "/infill"):
            return {"error": self.for_llama_server()}
        return {"error": self.for_openai()}

    def for_openai(self) -> Json:
        message = self._worded("This model's maximum context length is {context} tokens.")
        return {"message": message, "type": self._type, "param": self.param, "code": self.code}

    def for_anthropic(self) -> Json:
        message = self._worded("prompt is too long: {n_tokens} tokens > {context} maximum.")
        return {"type": _ANTHROPIC_TYPES.get(self.status, self._type), "message": message}

    def for_ollama(self) -> str:
        return self._worded("the input length exceeds the context length.")

    def for_llama_server(self) -> Json:
        message = self._worded("the request exceeds the available context size.")
        kind = "exceed_context_size_error" if self.overflow else self._type
        return {"code": self.status, "message": message, "type": kind}

    @property
    def _type(self) -> str:
        usual = "invalid_request_error" if self.status < 500 else "server_error"
        return _TYPES.get(self.status, usual)

    def _worded(self, overflow: str) -> str:
        """The message. That of an overflow starts with the words that clients look for."""
        if not self.overflow:
            return self.message
        start = overflow.format(n_tokens=self.overflow.n_tokens, context=self.overflow.context)
        return f"{start} {self.message}"


def unsupported(param: str, advice: str = "leave it out") -> ApiError:
    """The refusal of a parameter that would change the answer in a way that we cannot honour."""
    message = f"The parameter {param!r} is not supported; {advice}."
    return ApiError(400, message, code="unsupported_parameter", param=param)


def invalid(param: str, why: str) -> ApiError:
    """The refusal of a parameter's value."""
    message = f"The parameter {param!r} is not valid: {why}."
    return ApiError(400, message, code="invalid_value", param=param)
