"""What a dialect implements to turn the model's chunks and completions into its own responses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import skainet
from skainet_cli.server.errors import ApiError
from skainet_cli.server.wire import Json


class Writer(ABC):
    """Writes one response: either `whole`, or `begin`, each `part`, and `end` or `failure`."""

    media_type = "text/event-stream; charset=utf-8"

    def __init__(self, name: str) -> None:
        self.name = name
        """The name of the model that answers."""

    def prepare(self, model: skainet.Model, streams: Sequence[skainet.Stream]) -> None:
        """Take the model and its streams. It runs off the event loop, once the work has started."""
        self.model, self.streams = model, streams

    @abstractmethod
    def whole(self, completions: Sequence[skainet.Completion]) -> Json: ...

    def begin(self) -> str:
        return ""

    @abstractmethod
    def part(self, index: int, chunk: skainet.Chunk) -> str:
        """The events for a chunk of the choice with this index, if it has anything to show."""

    @abstractmethod
    def end(self, completions: Sequence[skainet.Completion]) -> str: ...

    @abstractmethod
    def failure(self, error: ApiError) -> str: ...

    def keep_alive(self) -> str:
        """Something that clients pass over. It may come before `prepare`."""
        return ": keep-alive\n\n"


@dataclass(frozen=True)
class Totals:
    """The usage of a whole request. A prompt counts once, however many answers it has."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    prompt_seconds: float
    completion_seconds: float

    @classmethod
    def of(cls, completions: Sequence[skainet.Completion], n: int) -> Self:
        usages = [completion.usage for completion in completions]
        by_prompt = [usages[start : start + n] for start in range(0, len(usages), n)]
        return cls(
            sum(group[0].prompt_tokens for group in by_prompt),
            sum(min(usage.cached_tokens for usage in group) for group in by_prompt),
            sum(usage.completion_tokens for usage in usages),
            min(usage.prompt_seconds for usage in usages),
            max(usage.completion_seconds for usage in usages),
        )

    def __str__(self) -> str:
        return (
            f"{self.prompt_tokens} prompt tokens ({self.cached_tokens} cached) in "
            f"{self.prompt_seconds:.2f} s, {self.completion_tokens} generated in "
            f"{self.completion_seconds:.2f} s"
        )
