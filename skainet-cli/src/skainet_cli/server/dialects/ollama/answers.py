"""/api/chat and /api/generate."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

from fastapi import APIRouter, Request, Response

import skainet
from skainet_cli.server import generation
from skainet_cli.server.dialects.logprobs import token_logprobs
from skainet_cli.server.dialects.ollama.bodies import AnswerBody, ChatBody, GenerateBody
from skainet_cli.server.errors import ApiError
from skainet_cli.server.service import Served, Service
from skainet_cli.server.wire import Json, encode, json_response, timestamp
from skainet_cli.server.writer import Writer

_NOTHING = skainet.Chunk("", "", (), [], None, None)
Output = skainet.Chunk | skainet.Completion

router = APIRouter()


@router.post("/api/chat")
async def chat(request: Request, service: Served) -> Response:
    body = await ChatBody.read(request)
    if not body.messages:
        return await _only_load(service, body, ChatWriter(body.model))
    return await generation.answer(service, body.request(), ChatWriter)


@router.post("/api/generate")
async def generate(request: Request, service: Served) -> Response:
    body = await GenerateBody.read(request)
    if not (body.prompt or body.suffix or body.images):
        return await _only_load(service, body, GenerateWriter(body, body.model))
    return await generation.answer(service, body.request(), partial(GenerateWriter, body))


async def _only_load(service: Service, body: AnswerBody, writer: "LineWriter") -> Response:
    """Load or drop a model, which is what a request with nothing to answer asks for."""
    is_unload = body.keep_alive in (0, "0", "0s", "0m")
    entry = await service.catalog.find(body.model, None)
    await (service.pool.drop_if_idle(entry) if is_unload else service.pool.load(entry))
    reason = "unload" if is_unload else "load"
    return json_response(writer.line(_NOTHING) | {"done": True, "done_reason": reason})


class LineWriter(Writer):
    """Streams lines of JSON, each shaped like a whole answer. Tool calls come whole."""

    media_type = "application/x-ndjson"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._started = time.perf_counter()

    @abstractmethod
    def content(self, output: Output) -> Json: ...

    def line(self, output: Output) -> Json:
        head = {"model": self.name, "created_at": timestamp(time.time())}
        logprobs = {"logprobs": token_logprobs(output.logprobs)} if output.logprobs else {}
        return head | self.content(output) | logprobs | {"done": False}

    def summary(self, completion: skainet.Completion) -> Json:
        usage, total = completion.usage, time.perf_counter() - self._started
        seconds = {
            "total_duration": total,
            "load_duration": max(0, total - usage.prompt_seconds - usage.completion_seconds),
            "prompt_eval_duration": usage.prompt_seconds,
            "eval_duration": usage.completion_seconds,
        }
        return {
            "done": True,
            "done_reason": "length" if completion.finish_reason == "length" else "stop",
            "prompt_eval_count": usage.prompt_tokens,
            "eval_count": usage.completion_tokens,
            # In nanoseconds, and never 0, as clients divide by them.
            **{name: max(1, int(value * 1e9)) for name, value in seconds.items()},
        }

    def whole(self, completions: Sequence[skainet.Completion]) -> Json:
        return self.line(completions[0]) | self.summary(completions[0])

    def part(self, index: int, chunk: skainet.Chunk) -> str:
        is_shown = chunk.text or chunk.reasoning or chunk.tool_calls or chunk.logprobs
        return encode(self.line(chunk)) + "\n" if is_shown else ""

    def end(self, completions: Sequence[skainet.Completion]) -> str:
        return encode(self.line(_NOTHING) | self.summary(completions[0])) + "\n"

    def failure(self, error: ApiError) -> str:
        return encode({"error": error.for_ollama()}) + "\n"

    def keep_alive(self) -> str:
        """An empty piece of the answer, since clients parse every line."""
        return encode(self.line(_NOTHING)) + "\n"


class ChatWriter(LineWriter):
    def content(self, output: Output) -> Json:
        message = {"role": "assistant", "content": output.text} | _thinking(output)
        if output.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
                for call in output.tool_calls
            ]
        return {"message": message}


class GenerateWriter(LineWriter):
    def __init__(self, body: GenerateBody, name: str) -> None:
        super().__init__(name)
        self._body = body

    def content(self, output: Output) -> Json:
        return {"response": output.text} | _thinking(output)

    def summary(self, completion: skainet.Completion) -> Json:
        body, summary = self._body, super().summary(completion)
        is_raw = body.raw or body.suffix
        return summary if is_raw else summary | {"context": body.context_after(completion.text)}


def _thinking(output: Output) -> Json:
    return {"thinking": output.reasoning} if output.reasoning else {}
