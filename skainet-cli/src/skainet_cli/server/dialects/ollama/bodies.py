"""The bodies of /api/chat and /api/generate."""

import json
from typing import Any, Literal

from pydantic import Field

from skainet_cli.messages import base64_image_part, is_answer_start, system_messages, text_part
from skainet_cli.server.bodies import Sampling
from skainet_cli.server.dialects.fields import WithLogprobs
from skainet_cli.server.errors import invalid
from skainet_cli.server.request import Chat, GenerationRequest, function_tools
from skainet_cli.server.wire import Json

_MESSAGE_KEYS = {"thinking": "reasoning_content", "tool_name": "name"}


class AnswerBody(Sampling, WithLogprobs):
    model: str = ""
    stream: bool = True
    sampling: Sampling = Field(default=Sampling(), alias="options")
    format: Literal["", "json"] | Json = ""
    think: bool | str | None = None
    keep_alive: Any = None

    def _request(self, chat: Chat | None, *prompts: str, **more: Any) -> GenerationRequest:
        outer = self.options()
        options = outer | self.sampling.options(outer["cache_salt"]) | self.logprobs_option() | more
        if self.format:
            options["json_schema"] = {"type": "object"} if self.format == "json" else self.format
        return GenerationRequest(self.model, options, self.stream, chat, prompts)


class ChatBody(AnswerBody):
    messages: list[Json] = []
    tools: list[Any] = []

    def request(self) -> GenerationRequest:
        chat = Chat(
            list(map(_message, self.messages)),
            function_tools(self.tools),
            reasoning=self.think,
            continue_final_message=is_answer_start(self.messages[-1]),
        )
        return self._request(chat)


class GenerateBody(AnswerBody):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    raw: bool = False
    images: list[Any] = []
    context: list[Any] = []

    neutral_values = {**AnswerBody.neutral_values, "template": None}

    def request(self) -> GenerationRequest:
        if self.raw or self.suffix:
            if self.images:
                raise invalid("images", "a raw prompt cannot have any")
            return self._request(None, self.prompt, suffix=self.suffix or None)
        system = system_messages(self.system or None)
        question = _message({"role": "user", "content": self.prompt, "images": self.images})
        turns = self._turns()
        chat = Chat([*system, *_alternating(turns), question], reasoning=self.think)
        # A model without a template just continues the texts.
        whole = "".join([self.system and f"{self.system}\n\n", *turns, self.prompt])
        return self._request(chat, *([] if self.images else [whole]))

    def context_after(self, answer: str) -> list[int]:
        """What a client sends back to go on. It holds texts, so that any template can take them."""
        turns = [*self._turns(), self.prompt, answer]
        return list(json.dumps(turns, ensure_ascii=False).encode())

    def _turns(self) -> list[str]:
        try:
            turns = json.loads(bytes(self.context) or "[]")
            if isinstance(turns, list) and all(isinstance(turn, str) for turn in turns):
                return turns
        except (TypeError, ValueError, RecursionError):
            pass
        raise invalid("context", "it must come from an earlier answer of this server")


def _alternating(turns: list[str]) -> list[Json]:
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]


def _message(given: Json) -> Json:
    message = {_MESSAGE_KEYS.get(key, key): value for key, value in given.items()}
    content = message["content"] = message.get("content") or ""
    if images := message.pop("images", None):
        if not isinstance(images, list):
            raise invalid("images", "it must be a list of images in base64")
        message["content"] = [*map(base64_image_part, images), text_part(content)]
    return message
