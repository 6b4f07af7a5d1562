"""Runs the choices of one request together, and answers whole or as server-sent events."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

import skainet
from skainet_cli.server.schemas import GenerationRequest
from skainet_cli.server.service import Service
from skainet_cli.server.wire import ApiError, Json, encode, json_response

Result = TypeVar("Result")
Emit = Callable[[str], Awaitable[None]]

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # for nginx
]


class Choice(Protocol):
    """One answer to one prompt: how to ask the model for it, and how to write it."""

    async def complete(self) -> skainet.Completion: ...

    def stream(self) -> skainet.Stream: ...

    def whole(self, completion: skainet.Completion) -> Json: ...

    def part(self, chunk: skainet.Chunk, stream: skainet.Stream) -> Json | None:
        """None if the chunk has nothing to show."""


@dataclass(frozen=True)
class Kind:
    """What an endpoint calls its objects."""

    id_prefix: str
    whole: str
    part: str


def options_of_choices(options: Json, n: int) -> list[Json]:
    """With one seed, the n answers would all be the same."""
    seed = options.get("seed")
    return [options if seed is None else options | {"seed": seed + i} for i in range(n)]


async def answer(
    service: Service, request: GenerationRequest, kind: Kind, choices: Sequence[Choice]
) -> Response:
    head = {
        "id": f"{kind.id_prefix}-{secrets.token_hex(12)}",
        "object": kind.part if request.stream else kind.whole,
        "created": int(time.time()),
        "model": service.name,
    }
    if request.stream:
        return _Events(service, request, head, choices)
    completions = await _all_of(choice.complete() for choice in choices)
    for completion in completions:
        service.metrics.count(completion.usage)

    def write() -> Response:
        pairs = enumerate(zip(choices, completions, strict=True))
        written = [{"index": index} | choice.whole(done) for index, (choice, done) in pairs]
        return json_response(head | {"choices": written, "usage": _usage(completions, request.n)})

    return await asyncio.to_thread(write)  # logprobs can make it long


async def _all_of(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """The first failure cancels the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _usage(completions: Sequence[skainet.Completion], n: int) -> Json:
    """A prompt counts once, however many answers it has."""
    usages = [completion.usage for completion in completions]
    by_prompt = [usages[start : start + n] for start in range(0, len(usages), n)]
    n_prompt = sum(group[0].prompt_tokens for group in by_prompt)
    n_cached = sum(min(usage.cached_tokens for usage in group) for group in by_prompt)
    n_generated = sum(usage.completion_tokens for usage in usages)
    return {
        "prompt_tokens": n_prompt,
        "completion_tokens": n_generated,
        "total_tokens": n_prompt + n_generated,
        "prompt_tokens_details": {"cached_tokens": n_cached},
    }


class _Events(Response):
    """A streamed answer. A slow reader makes `send` wait, and the model sets its work aside."""

    def __init__(
        self, service: Service, request: GenerationRequest, head: Json, choices: Sequence[Choice]
    ) -> None:
        super().__init__()
        self._metrics, self._choices, self._n = service.metrics, choices, request.n
        self._has_usage = request.stream_options.include_usage
        self._head = head | {"usage": None} if self._has_usage else head

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def emit(data: str) -> None:
            body = f"data: {data}\n\n".encode()
            await send({"type": "http.response.body", "body": body, "more_body": True})

        streams = await asyncio.to_thread(self._start)  # what it raises still gets its status
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
            await self._relay_all(streams, emit)
        finally:
            for stream in streams:
                stream.cancel()
                self._metrics.count(stream.completion.usage)
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    def _start(self) -> list[skainet.Stream]:
        """If the client leaves meanwhile, the streams are dropped, which cancels them."""
        with contextlib.ExitStack() as on_failure:
            streams = [on_failure.enter_context(choice.stream()) for choice in self._choices]
            on_failure.pop_all()
        return streams

    async def _relay_all(self, streams: Sequence[skainet.Stream], emit: Emit) -> None:
        try:
            await _all_of(self._relay(i, stream, emit) for i, stream in enumerate(streams))
        except skainet.SkainetError as error:
            await emit(encode(ApiError.of(error).body))
            return
        if self._has_usage:
            usage = _usage([stream.completion for stream in streams], self._n)
            await emit(encode(self._head | {"choices": [], "usage": usage}))

    async def _relay(self, index: int, stream: skainet.Stream, emit: Emit) -> None:
        choice = self._choices[index]
        async for chunk in stream:
            if part := choice.part(chunk, stream):
                await emit(encode(self._head | {"choices": [{"index": index} | part]}))
