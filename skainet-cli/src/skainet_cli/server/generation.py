"""Runs a request for text, whatever its dialect: limits, cancellation, keep-alives and metrics."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

import skainet
from skainet_cli.server import log
from skainet_cli.server.channel import Channel
from skainet_cli.server.errors import ApiError
from skainet_cli.server.models.listing import Entry
from skainet_cli.server.request import GenerationRequest
from skainet_cli.server.service import Service
from skainet_cli.server.tasks import all_of, uninterrupted
from skainet_cli.server.wire import json_response
from skainet_cli.server.writer import Totals, Writer

_BURST_SECONDS = 0.04
"""The time between a stream's writes. Each takes a core from the kernels, and wakes a client."""


async def answer(
    service: Service, request: GenerationRequest, new_writer: Callable[[str], Writer]
) -> Response:
    """The response, whole or streamed. `new_writer` gets the name of the model that answers."""
    entry = await service.catalog.find(request.model, "generate")
    writer = new_writer(entry.name)
    if request.stream:
        return _Streamed(service, entry, request, writer)
    async with _running(service, entry, request, writer) as streams:
        completions = await all_of(stream.result() for stream in streams)
        return await asyncio.to_thread(lambda: json_response(writer.whole(completions)))


@contextlib.asynccontextmanager
async def _running(
    service: Service, entry: Entry, request: GenerationRequest, writer: Writer
) -> AsyncIterator[Sequence[skainet.Stream]]:
    """Start a request's choices, and give their streams. Any way out cancels and counts them."""

    streams: list[skainet.Stream] = []

    def start() -> None:
        streams.extend(request.start(model, service.defaults))
        writer.prepare(model, streams)

    async with service.pool.using(entry) as model:
        try:
            async with service.picture_turn(request.chat):
                await uninterrupted(asyncio.to_thread(start))
            yield streams
        finally:
            for stream in streams:
                stream.cancel()
            if completions := [stream.completion for stream in streams]:
                log.current.get().work = str(Totals.of(completions, request.n))
            for completion in completions:
                service.metrics.count(completion.usage)


class _Streamed(Response):
    """A streamed answer. A slow reader makes `send` wait, and the model sets its work aside."""

    def __init__(
        self, service: Service, entry: Entry, request: GenerationRequest, writer: Writer
    ) -> None:
        super().__init__()
        self._service, self._entry, self._request, self._writer = service, entry, request, writer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        channel = Channel(send, self._writer.media_type)
        try:
            with channel.kept_alive(self._writer.keep_alive):
                ending = await self._relay_all(channel)
        except (ApiError, skainet.SkainetError) as failure:
            if not channel.is_open:
                raise  # and get a status of its own
            error = ApiError.of(failure)
            log.current.get().reason = error.reason
            ending = self._writer.failure(error)
        await channel.write(ending, is_last=True)

    async def _relay_all(self, channel: Channel) -> str:
        async with _running(self._service, self._entry, self._request, self._writer) as streams:
            await channel.write(self._writer.begin())
            await all_of(self._relay(i, stream, channel) for i, stream in enumerate(streams))
            return self._writer.end([stream.completion for stream in streams])

    async def _relay(self, index: int, stream: skainet.Stream, channel: Channel) -> None:
        is_large = self._request.echo  # the first chunk brings the prompt and its logprobs

        def events(burst: list[skainet.Chunk]) -> str:
            return "".join([self._writer.part(index, chunk) for chunk in burst])

        async for burst in stream.bursts(_BURST_SECONDS):
            text = await asyncio.to_thread(events, burst) if is_large else events(burst)
            is_large = False
            if text:
                await channel.write(text)
