"""/v1/chat/completions."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

import skainet
from skainet_cli.server import generation
from skainet_cli.server.dialects.fields import Reasoning, WithLogprobs
from skainet_cli.server.dialects.logprobs import token_logprobs
from skainet_cli.server.dialects.openai.choices import ChoicesBody, ChoicesWriter
from skainet_cli.server.request import Chat, GenerationRequest, function_tools
from skainet_cli.server.service import Served
from skainet_cli.server.wire import Json

router = APIRouter()


@router.post("/v1/chat/completions")
async def create_chat_completion(request: Request, service: Served) -> Response:
    body = await ChatBody.read(request)
    return await generation.answer(service, body.request(), partial(ChatWriter, body))


class ChatBody(ChoicesBody, WithLogprobs):
    messages: list[Any]
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    """The older form of `tools`, whose one call comes back as `function_call`."""
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool = True
    reasoning: Reasoning | bool | str | None = None
    chat_template_kwargs: Json | None = None
    continue_final_message: bool = False
    modalities: Annotated[list[Literal["text"]], Field(fail_fast=True)] = ["text"]

    synonyms = {
        **ChoicesBody.synonyms,
        "function_call": "tool_choice",
        **dict.fromkeys(("think", "thinking", "enable_thinking", "reasoning_effort"), "reasoning"),
    }
    neutral_values = {
        **ChoicesBody.neutral_values,
        **dict.fromkeys(("echo", "system", "documents")),
    }

    def request(self) -> GenerationRequest:
        reasoning = self.reasoning
        chat = Chat(
            list(map(_with_tool_calls, self.messages)),
            function_tools(self.tools or self.functions),
            self.tool_choice,
            reasoning.setting() if isinstance(reasoning, Reasoning) else reasoning,
            self.chat_template_kwargs,
            self.continue_final_message,
        )
        options = self.options() | self.logprobs_option()
        return GenerationRequest(self.model, options, self.stream, chat, n=self.n)


def _with_tool_calls(message: object) -> object:
    """A message of the older form, with `function_call` or the role "function", in the newer."""
    match message:
        case {"function_call": dict(call), **rest} if not rest.get("tool_calls"):
            return rest | {"tool_calls": [{"type": "function", "function": call}]}
        case {"role": "function", **rest}:
            return rest | {"role": "tool"}
    return message


class ChatWriter(ChoicesWriter):
    id_prefix, whole_object, part_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, body: ChatBody, name: str) -> None:
        super().__init__(body, name)
        self._has_functions = bool(body.functions and not body.tools)
        self._most_calls = None if body.parallel_tool_calls and not self._has_functions else 1
        self._begun_choices: set[int] = set()
        self._begun_calls: set[tuple[int, int]] = set()

    def whole_choice(self, index: int, completion: skainet.Completion) -> Json:
        message: Json = {**completion.message, "refusal": None}
        if calls := message.pop("tool_calls", None):
            message |= self._calls(calls[: self._most_calls])
        return self._choice({"message": message}, completion.logprobs, completion.finish_reason)

    def part_of_choice(self, index: int, chunk: skainet.Chunk) -> Json | None:
        delta: Json = {} if index in self._begun_choices else {"role": "assistant", "content": ""}
        self._begun_choices.add(index)
        if chunk.text:
            delta["content"] = chunk.text
        if chunk.reasoning:
            delta["reasoning_content"] = chunk.reasoning
        most = self._most_calls
        if pieces := [p for p in chunk.call_pieces if most is None or p.index < most]:
            delta |= self._calls([self._call_piece(index, piece) for piece in pieces])
        if not (delta or chunk.logprobs or chunk.finish_reason):
            return None
        return self._choice({"delta": delta}, chunk.logprobs or None, chunk.finish_reason)

    def _call_piece(self, index: int, piece: skainet.CallPiece) -> Json:
        """A piece of a call. Only the first has its id and name, as clients join every field."""
        if (index, piece.index) in self._begun_calls:
            return {"index": piece.index, "function": {"arguments": piece.arguments}}
        self._begun_calls.add((index, piece.index))
        function = {"name": piece.name, "arguments": piece.arguments}
        return {"index": piece.index, "id": piece.id, "type": "function", "function": function}

    def _calls(self, calls: list[Json]) -> Json:
        if not self._has_functions:
            return {"tool_calls": calls}
        arguments = "".join(call["function"]["arguments"] for call in calls)
        return {"function_call": calls[0]["function"] | {"arguments": arguments}}

    def _choice(
        self, content: Json, logprobs: list[skainet.TokenLogprob] | None, reason: str | None
    ) -> Json:
        if self._has_functions and reason == "tool_calls":
            reason = "function_call"
        written = {"content": token_logprobs(logprobs), "refusal": None}
        return content | {
            "logprobs": None if logprobs is None else written,
            "finish_reason": reason,
        }
