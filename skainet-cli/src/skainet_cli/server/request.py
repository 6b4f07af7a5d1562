"""The one request for text that every dialect translates to, and its limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import skainet
from skainet_cli.server.bodies import Text
from skainet_cli.server.errors import ApiError
from skainet_cli.server.log import log_once
from skainet_cli.server.pictures import with_pictures_read
from skainet_cli.server.wire import Json

MAX_CHOICES = 256
MAX_RESPONSE_BYTES = 64 << 20
_TOKEN_BYTES, _LOGPROB_BYTES = 4, 64  # roughly, as JSON
_EFFORTS: Mapping[object, str | None] = {"max": "xhigh", "default": None, "": None}
"""The reasoning efforts that only clients have, and what they are here."""


@dataclass(frozen=True)
class Chat:
    """A conversation in OpenAI's form, with the options that its template reads."""

    given_messages: list[Any]
    """As the client sent them. A model gets only `messages()`."""
    tools: list[Any] | None = None
    tool_choice: str | Json | None = None
    reasoning: bool | str | None = None
    template_kwargs: Json | None = None
    continue_final_message: bool = False

    def messages(self) -> list[Any]:
        """The messages with their pictures read, which takes a while."""
        return with_pictures_read(self.given_messages)

    def count_tokens(self, model: skainet.Model) -> int:
        return len(model.apply_chat_template(self.messages(), **self.arguments()))

    def arguments(self) -> Json:
        """The keyword arguments of the model's calls."""
        return {
            "tools": self.tools or None,
            "tool_choice": self.tool_choice,
            "reasoning": _EFFORTS.get(self.reasoning, self.reasoning),
            "template_kwargs": self.template_kwargs,
            "continue_final_message": self.continue_final_message,
        }


@dataclass(frozen=True)
class GenerationRequest:
    """A chat, or raw prompts. With both, the prompts are for a model without a template."""

    model: str
    options: Json
    stream: bool
    chat: Chat | None = None
    prompts: Sequence[Text] = ()
    n: int = 1
    echo: bool = False
    """Whether the response repeats each prompt."""
    defaults: Json = field(default_factory=dict)
    """The protocol's own, over which the server's prevail."""

    def start(self, model: skainet.Model, defaults: Mapping[str, Any]) -> list[skainet.Stream]:
        """Tokenize each prompt once and queue all choices as one call. It can take a while."""
        options = {**self.defaults, **defaults, **self.options}
        if (top := options.get("logprobs")) is not None and options.get("max_tokens") is None:
            n_choices = self.n * max(1, len(self.prompts))
            options["max_tokens"] = MAX_RESPONSE_BYTES // 2 // (n_choices * _token_bytes(top))
        if self.chat and (model.has_chat_template or not self.prompts):
            options |= self.chat.arguments()
            streams = model.stream_chat_batch([self.chat.messages()], n=self.n, **options)
        else:
            streams = model.stream_batch(self.prompts, n=self.n, **options)
        if (nbytes := self._response_bytes(model, streams, options)) > MAX_RESPONSE_BYTES:
            for stream in streams:
                stream.cancel()
            message = (
                f"The response could take {nbytes >> 20} MiB, but the limit is "
                f"{MAX_RESPONSE_BYTES >> 20}; ask for fewer logprobs, answers, prompts or tokens."
            )
            raise ApiError(400, message, code="response_too_large")
        return streams

    def _response_bytes(
        self, model: skainet.Model, streams: Sequence[skainet.Stream], options: Json
    ) -> int:
        """The size of the echoes and logprobs, which can be far more than the work suggests."""
        lengths = [stream.completion.usage.prompt_tokens for stream in streams]
        n_tokens = sum(lengths) if self.echo else 0
        if (top := options.get("logprobs")) is not None:
            n_tokens += sum(min(options["max_tokens"], model.context_length - n) for n in lengths)
        return n_tokens * _token_bytes(top)


def _token_bytes(top_logprobs: int | None) -> int:
    return _TOKEN_BYTES if top_logprobs is None else _LOGPROB_BYTES * (1 + abs(top_logprobs))


def function_tools(tools: list[Any] | None, own_type: str = "function") -> list[Any]:
    """The tools that are functions. The others are run by the protocol's own vendor."""
    kept = []
    for tool in tools or ():
        if (kind := tool.get("type") if isinstance(tool, dict) else None) in (None, own_type):
            kept.append(tool)
        else:
            log_once(f"Tools of the type {kind!r:.60} cannot be run here, and are left out.")
    return kept
