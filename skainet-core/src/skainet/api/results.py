"""What a model's calls give back."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from skainet.engine.logprobs import TokenLogprob
from skainet.errors import ConstraintError
from skainet.text import CallPiece, ToolCall

FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]


@dataclass(frozen=True)
class Usage:
    """What a generation counted and how long it took."""

    prompt_tokens: int
    cached_tokens: int
    """How many of the prompt's tokens did not have to be evaluated."""
    completion_tokens: int
    prompt_seconds: float = field(compare=False)
    """From the call to the first token, including any wait for other requests."""
    completion_seconds: float = field(compare=False)
    """From the first token to the last."""
    draft_tokens: int = field(default=0, compare=False)
    """How many guessed tokens the model checked. It depends on timing, as the text does not."""
    accepted_draft_tokens: int = field(default=0, compare=False)
    """How many of those were right, each of which saved a step."""

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def prompt_tokens_per_second(self) -> float:
        evaluated = self.prompt_tokens - self.cached_tokens
        return evaluated / self.prompt_seconds if self.prompt_seconds else 0.0

    @property
    def tokens_per_second(self) -> float:
        """The speed of decoding; 0 until there are two tokens."""
        seconds = self.completion_seconds
        return (self.completion_tokens - 1) / seconds if seconds else 0.0


@dataclass(slots=True)
class Chunk:
    """What one token added to a stream. Text that is not certain yet comes with a later chunk."""

    text: str
    reasoning: str
    tool_calls: tuple[ToolCall, ...]
    """Each call comes whole, once it is complete."""
    tokens: list[int]
    logprobs: list[TokenLogprob] | None
    finish_reason: FinishReason | None
    """Set in the last chunk of a stream that was not cancelled."""
    call_pieces: tuple[CallPiece, ...] = ()
    """The same calls while they are written. A call's last piece comes with the whole call."""


@dataclass(frozen=True)
class Completion:
    """The result of a generation."""

    text: str
    tokens: list[int]
    """The generated ids, without the one that ended the turn."""
    finish_reason: FinishReason | None
    """None while a stream is still going."""
    message: dict[str, Any] = field(repr=False)
    """The assistant's message in OpenAI's form, ready to append to a history."""
    reasoning: str
    tool_calls: list[ToolCall]
    logprobs: list[TokenLogprob] | None
    """One for each of `tokens`, if the option `logprobs` was given."""
    prompt_logprobs: list[TokenLogprob | None] | None
    """One for each token of the prompt, if that option was given. The first is None."""
    usage: Usage
    stop_string: str | None = field(default=None, kw_only=True)
    """The one of the option `stop` that ended the answer, if any did."""
    _schema: Any = field(default=None, repr=False, compare=False)

    @cached_property
    def parsed(self) -> Any:
        """The answer under `json_schema`: an instance of the pydantic class, or plain JSON data."""
        if self._schema is None:
            raise ConstraintError("There is nothing to parse, as no json_schema was given.")
        if self.finish_reason == "tool_calls":
            raise ConstraintError("The model called a tool instead of answering; see tool_calls.")
        if self.finish_reason != "stop":
            raise ConstraintError(
                f"The JSON was cut off ({self.finish_reason or 'still streaming'}) after "
                f"{len(self.tokens)} tokens; raise max_tokens, or bound its strings and lists."
            )
        try:
            return getattr(self._schema, "model_validate_json", json.loads)(self.text)
        except ValueError as error:  # a stop string, or a validator that no schema can express
            cause = " ".join(str(error).split())
            raise ConstraintError(f"The answer does not validate: {cause}") from error


@dataclass(frozen=True)
class Score:
    """How likely a continuation is."""

    logprob: float
    """The sum of `token_logprobs`, in natural logarithms."""
    tokens: list[int]
    token_logprobs: list[float]
    is_greedy: bool
    """Whether each token is the model's likeliest."""


@dataclass(frozen=True)
class Ranked:
    """How relevant a document is to a query."""

    index: int
    """The document's place in the list that was given."""
    score: float
    n_tokens: int
    """How many tokens the model read for it, with the query's."""


@dataclass(frozen=True)
class Perplexity:
    """How well a model predicts a text."""

    logprob: float
    """The sum over the predicted tokens, in natural logarithms."""
    n_tokens: int
    """How many tokens were predicted."""

    @property
    def perplexity(self) -> float:
        return math.exp(min(-self.logprob / self.n_tokens, 700))

    def __float__(self) -> float:
        return self.perplexity
