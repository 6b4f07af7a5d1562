"""The fields in which several protocols ask for structured output, reasoning and logprobs."""

from typing import Literal

from pydantic import Field

from skainet_cli.server.bodies import Body
from skainet_cli.server.errors import ApiError, invalid
from skainet_cli.server.wire import Json


class ResponseFormat(Body):
    """A request for JSON. The schema is under `json_schema` in chat, and else beside the type."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: Json | None = None
    definition: Json | None = Field(default=None, alias="schema")
    name: str = ""
    description: str = ""
    strict: bool = True

    def options(self, param: str) -> Json:
        """The option that enforces it, if any."""
        schema = self.definition
        if self.json_schema is not None:
            is_bare = not self.json_schema.keys() <= {"name", "description", "strict"}
            schema = self.json_schema.get("schema", self.json_schema if is_bare else None)
        if schema is None and self.type == "json_schema":
            raise invalid(param, "the type json_schema needs a schema")
        if schema is None and self.type == "json_object":
            schema = {"type": "object"}
        return {} if schema is None else {"json_schema": schema}


class Reasoning(Body):
    """Whether the model reasons, and with what effort."""

    effort: str | None = None
    enabled: bool | None = None
    type: str | None = None

    def setting(self) -> bool | str | None:
        """The model's option `reasoning`."""
        is_on = self.type != "disabled" if self.type else self.enabled
        return False if is_on is False else self.effort or is_on


class WithLogprobs(Body):
    """A body with the two logprobs fields of OpenAI's chat."""

    logprobs: bool = False
    top_logprobs: int = 0

    def logprobs_option(self) -> Json:
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true.", param="top_logprobs")
        return {"logprobs": self.top_logprobs if self.logprobs else None}
