"""/v1/chat/completions."""

from collections.abc import Sequence

from starlette.responses import Response

import skainet
from skainet_cli.server import generation
from skainet_cli.server.logprobs import chat_logprobs
from skainet_cli.server.schemas import ChatRequest
from skainet_cli.server.service import Service
from skainet_cli.server.wire import ApiError, Json

_KIND = generation.Kind("chatcmpl", "chat.completion", "chat.completion.chunk")


async def answer(service: Service, request: ChatRequest) -> Response:
    each = generation.options_of_choices({**service.defaults, **_options(request)}, request.n)
    choices = [_Choice(service.model, request, options) for options in each]
    return await generation.answer(service, request, _KIND, choices)


def _options(request: ChatRequest) -> Json:
    if request.top_logprobs and not request.logprobs:
        raise ApiError(400, "top_logprobs needs logprobs to be true.", param="top_logprobs")
    options = request.options() | {
        "logprobs": request.top_logprobs if request.logprobs else None,
        "tools": request.tools,
        "tool_choice": request.tool_choice,
        "template_kwargs": request.chat_template_kwargs,
        "reasoning": request.reasoning_effort and request.reasoning_effort != "none",
    }
    if request.max_completion_tokens is not None:
        options["max_tokens"] = request.max_completion_tokens
    return options


class _Choice:
    def __init__(self, model: skainet.Model, request: ChatRequest, options: Json) -> None:
        self._model, self._messages, self._options = model, request.messages, options
        self._most_calls = None if request.parallel_tool_calls else 1
        self._calls: list[skainet.ToolCall] = []
        self._has_begun = False

    async def complete(self) -> skainet.Completion:
        return await self._model.achat(self._messages, **self._options)

    def stream(self) -> skainet.Stream:
        return self._model.stream_chat(self._messages, **self._options)

    def whole(self, completion: skainet.Completion) -> Json:
        message: Json = {**completion.message, "refusal": None}
        if completion.tool_calls:
            message["tool_calls"] = message["tool_calls"][: self._most_calls]
        return {
            "message": message,
            "logprobs": chat_logprobs(completion.logprobs),
            "finish_reason": completion.finish_reason,
        }

    def part(self, chunk: skainet.Chunk, stream: skainet.Stream) -> Json | None:
        delta: Json = {} if self._has_begun else {"role": "assistant", "content": ""}
        self._has_begun = True
        if chunk.text:
            delta["content"] = chunk.text
        if chunk.reasoning:
            delta["reasoning_content"] = chunk.reasoning
        if chunk.tool_calls and (calls := self._numbered(chunk.tool_calls)):
            delta["tool_calls"] = calls
        if not (delta or chunk.logprobs or chunk.finish_reason):
            return None
        return {
            "delta": delta,
            "logprobs": chat_logprobs(chunk.logprobs or None),
            "finish_reason": chunk.finish_reason,
        }

    def _numbered(self, calls: Sequence[skainet.ToolCall]) -> list[Json]:
        start = len(self._calls)
        self._calls += calls
        shown = enumerate(self._calls[start : self._most_calls], start)
        return [{"index": index} | call.to_openai() for index, call in shown]
