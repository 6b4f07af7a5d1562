"""The state that all requests share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import psutil
from fastapi import Depends, Request

import skainet
from skainet_cli.server.metrics import Metrics
from skainet_cli.server.models.catalog import Catalog
from skainet_cli.server.models.pool import ModelPool
from skainet_cli.server.pictures import has_pictures
from skainet_cli.server.request import Chat
from skainet_cli.server.store import ResponseStore
from skainet_cli.server.wire import Json

_PICTURE_TURNS = 2


@dataclass(frozen=True)
class Service:
    """The models, defaults, metrics and stored responses of one server."""

    catalog: Catalog
    pool: ModelPool
    defaults: Mapping[str, Any]
    """The options of a generation whose request leaves them out."""
    truncates: bool
    """Whether a text that is too long to embed or rerank is cut, if its request does not say."""
    metrics: Metrics = field(default_factory=Metrics)
    store: ResponseStore = field(default_factory=ResponseStore)
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_PICTURE_TURNS))

    def preload(self) -> None:
        """Load the first of the named models, preferring one that generates."""
        if self.catalog.is_fixed:
            first = min(self.catalog.entries, key=lambda entry: entry.task != "generate")
            model = self.pool.preload(first)
            if self.defaults:  # a wrong one fails now, not in every request
                model.generate_batch([], **self.defaults)

    @contextlib.asynccontextmanager
    async def using(self, name: str, task: str | None) -> AsyncIterator[skainet.Model]:
        """The model that a request names, loaded."""
        async with self.pool.using(await self.catalog.find(name, task)) as model:
            yield model

    def picture_turn(self, chat: Chat | None) -> contextlib.AbstractAsyncContextManager[None]:
        """A turn to decode a chat's pictures. Many at once would take all threads and memory."""
        is_needed = chat and has_pictures(chat.given_messages)
        return self._turns if is_needed else contextlib.nullcontext()

    def status(self) -> Json:
        """What the chat page shows: the model that was used last, and the memory."""
        status = {"model": "", "backend": "", "threads": 0}
        for loaded in self.pool.loaded:
            if loaded.entry.task == "generate" or not status["model"]:
                model, name = loaded.model, loaded.entry.name
                status = {"model": name, "backend": model.backend, "threads": model.threads}
        return status | {"resident_bytes": psutil.Process().memory_info().rss}


async def _service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service_of)]
"""The type of a route's argument that gets the service."""
