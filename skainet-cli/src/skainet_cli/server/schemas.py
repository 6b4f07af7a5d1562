"""The bodies of requests. A field that is not listed here is refused, never ignored.

Ranges, messages and tools are checked by the model's own calls.
"""

from itertools import islice
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json

from skainet_cli.inputs import with_whole_numbers
from skainet_cli.server.wire import ApiError, Json

MOST_CHOICES = 256
MOST_TEXTS = 2048

_WITHOUT_EFFECT = frozenset(
    {
        "cache_prompt",
        "include_obfuscation",
        "metadata",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
    }
)
"""Fields for billing, storage and speed, which leave the answer as it is."""

Text = str | list[int]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        said = ((k, v) for k, v in data.items() if v is not None and k not in _WITHOUT_EFFECT)
        some = dict(islice(said, 1000))  # so many hold an unknown one, and each costs an error
        return with_whole_numbers(some)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            data = from_json(body.decode("utf-8-sig"), allow_inf_nan=False)
        except ValueError as error:
            raise ApiError(400, f"The body is not valid JSON: {error}.") from None
        if not isinstance(data, dict):
            raise ApiError(400, "The body must be a JSON object.")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise _refusal(error) from None


def _refusal(error: ValidationError) -> ApiError:
    first = error.errors()[0]
    path = [part[:60] for part in first["loc"] if isinstance(part, str)]
    if first["type"] == "extra_forbidden":
        param = ".".join(path)
        message = f"The parameter {param!r} is not supported; leave it out."
        return ApiError(400, message, code="unsupported_parameter", param=param)
    if first["type"] == "missing":
        param = ".".join(path)
        message = f"The parameter {param!r} is missing."
        return ApiError(400, message, code="missing_required_parameter", param=param)
    message = f"The parameter {path[0]!r} is not valid: {first['msg']}."
    return ApiError(400, message, code="invalid_value", param=path[0])


def texts_of(given: str | list[Any], param: str, most: int) -> list[Text]:
    """OpenAI takes a text, token ids, or a list of either."""
    texts = [given] if isinstance(given, str) or _is_ids(given) else given
    if not all(text and (isinstance(text, str) or _is_ids(text)) for text in texts):
        message = f"The {param} must be a text, token ids, or a list of either, and none empty."
        raise ApiError(400, message, param=param)
    if len(texts) > most:
        message = f"The {param} has {len(texts)} entries, but this request may have {most}."
        raise ApiError(400, message, param=param)
    return texts


def _is_ids(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {int}


class Sampling(Body):
    """The fields that are options of the model's calls under the same name."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = Field(
        None, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[str, Any] | None = None
    seed: int | None = None
    stop: str | list[Any] | None = None
    ignore_eos: bool | None = None
    speculate: bool | None = None
    regex: str | None = None


class StreamOptions(Body):
    include_usage: bool = False


class NamedSchema(Body):
    name: str = ""
    description: str = ""
    strict: bool = True
    definition: Json = Field(alias="schema")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def constraint(self) -> Json | None:
        if (self.type == "json_schema") != bool(self.json_schema):
            message = 'A json_schema and the type "json_schema" must be given together.'
            raise ApiError(400, message, param="response_format")
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class GenerationRequest(Sampling):
    model: str = ""
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat = ResponseFormat(type="text")

    def options(self) -> Json:
        given = self.model_fields_set & Sampling.model_fields.keys()
        options = {name: getattr(self, name) for name in given}
        if self.stop in ("", [""]):  # a form's field that was left blank
            options["stop"] = []
        return options | {"json_schema": self.response_format.constraint()}


class ChatRequest(GenerationRequest):
    messages: list[Any]
    max_completion_tokens: int | None = None
    logprobs: bool = False
    top_logprobs: int = 0
    tools: list[Any] | None = None
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "medium"] | None = None
    """Templates switch reasoning on or off, and have no degrees of it."""
    chat_template_kwargs: Json | None = None
    modalities: Annotated[list[Literal["text"]], Field(fail_fast=True)] = ["text"]
    verbosity: Literal["medium"] = "medium"


class CompletionRequest(GenerationRequest):
    prompt: str | list[Any]
    echo: bool = False
    logprobs: int | None = None
    best_of: int | None = None
    suffix: Literal[""] = ""


class EmbeddingRequest(Body):
    model: str = ""
    input: str | list[Any]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
