"""What chat completions and completions share: a list of choices, and its usage."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field

import skainet
from skainet_cli.server.bodies import Body, Sampling
from skainet_cli.server.dialects.fields import ResponseFormat
from skainet_cli.server.errors import ApiError
from skainet_cli.server.request import MAX_CHOICES
from skainet_cli.server.wire import Json, event, new_id
from skainet_cli.server.writer import Totals, Writer

_DONE = "data: [DONE]\n\n"


class StreamOptions(Body):
    include_usage: bool = False


class ChoicesBody(Sampling):
    model: str = ""
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat = ResponseFormat()

    def options(self, *identities: object) -> Json:
        return super().options(*identities) | self.response_format.options("response_format")


class ChoicesWriter(Writer):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    part_object: ClassVar[str]

    def __init__(self, body: ChoicesBody, name: str) -> None:
        super().__init__(name)
        self._n, self._has_usage = body.n, body.stream_options.include_usage
        self._head: Json = {
            "id": new_id(self.id_prefix),
            "object": self.part_object if body.stream else self.whole_object,
            "created": int(time.time()),
            "model": name,
            **({"usage": None} if self._has_usage else {}),
        }

    @abstractmethod
    def whole_choice(self, index: int, completion: skainet.Completion) -> Json: ...

    @abstractmethod
    def part_of_choice(self, index: int, chunk: skainet.Chunk) -> Json | None:
        """A chunk as a streamed choice, or None if it has nothing to show."""

    def whole(self, completions: Sequence[skainet.Completion]) -> Json:
        choices = [{"index": i} | self.whole_choice(i, done) for i, done in enumerate(completions)]
        return self._head | {"choices": choices, "usage": self._usage(completions)}

    def part(self, index: int, chunk: skainet.Chunk) -> str:
        choice = self.part_of_choice(index, chunk)
        return event(self._head | {"choices": [{"index": index} | choice]}) if choice else ""

    def end(self, completions: Sequence[skainet.Completion]) -> str:
        if not self._has_usage:
            return _DONE
        return event(self._head | {"choices": [], "usage": self._usage(completions)}) + _DONE

    def failure(self, error: ApiError) -> str:
        return event({"error": error.for_openai()}) + _DONE

    def _usage(self, completions: Sequence[skainet.Completion]) -> Json:
        totals = Totals.of(completions, self._n)
        return {
            "prompt_tokens": totals.prompt_tokens,
            "completion_tokens": totals.completion_tokens,
            "total_tokens": totals.prompt_tokens + totals.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": totals.cached_tokens},
        }
