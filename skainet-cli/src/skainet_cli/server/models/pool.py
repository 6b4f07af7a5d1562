"""The models in memory: loaded on demand, and dropped when idle if another needs their room."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import skainet
from skainet_cli.server.errors import ApiError
from skainet_cli.server.log import log
from skainet_cli.server.models.listing import Entry
from skainet_cli.server.models.memory import MemoryLimit
from skainet_cli.server.tasks import uninterrupted

_DRAIN_AFTER_SECONDS = 2
"""After this wait for an idle model, one that is busy takes no new requests, so that it ends."""
_LONGEST_WAIT_SECONDS = 600


@dataclass(eq=False)
class Loaded:
    """A model in memory, and how it is being used."""

    entry: Entry
    model: skainet.Model
    n_requests: int = 0
    last_used: float = field(default_factory=time.monotonic)


class ModelPool:
    """Loads and drops models. Once the server has started, only the event loop may call it."""

    def __init__(self, max_memory: str | None) -> None:
        self._limit = MemoryLimit(max_memory)
        self._loaded: dict[str, Loaded] = {}
        self._draining: Loaded | None = None
        self._loading = asyncio.Lock()  # whose waiters take turns
        self._released = asyncio.Event()

    @property
    def loaded(self) -> list[Loaded]:
        """The models in memory, the least recently used first."""
        return sorted(self._loaded.values(), key=lambda loaded: loaded.last_used)

    def context_of(self, entry: Entry) -> int:
        loaded = self._loaded.get(entry.name)
        return loaded.model.context_length if loaded else entry.context

    def preload(self, entry: Entry) -> skainet.Model:
        """Load the first model, before the server starts."""
        self._limit.fits(entry, [])  # which raises if it cannot
        self._loaded[entry.name] = loaded = self._open(entry, [])
        return loaded.model

    def close(self) -> None:
        for loaded in self._loaded.values():
            loaded.model.close()

    @contextlib.asynccontextmanager
    async def using(self, entry: Entry) -> AsyncIterator[skainet.Model]:
        """Keep a model loaded for the block. If its file changes, the next use reloads it."""
        loaded = None
        try:
            loaded = await self._acquire(entry)
            yield loaded.model
        except (skainet.ModelFileError, skainet.SourceError) as error:
            if loaded and loaded is self._loaded.get(entry.name):
                del self._loaded[entry.name]
            # Clients have no business knowing which folder a model is in.
            error.args = (str(error).replace(f"{entry.path.parent}{os.sep}", ""),)
            raise
        finally:
            if loaded:
                self._release(loaded)

    async def load(self, entry: Entry) -> None:
        async with self.using(entry):
            pass

    async def drop_if_idle(self, entry: Entry) -> None:
        async with self._loading:
            if (loaded := self._loaded.get(entry.name)) and not loaded.n_requests:
                await self._drop(loaded)

    async def _drop(self, idle: Loaded) -> None:
        del self._loaded[idle.entry.name]
        await uninterrupted(asyncio.to_thread(idle.model.close))
        log(f"Dropped {idle.entry.name}.")

    async def _acquire(self, entry: Entry) -> Loaded:
        loaded = self._loaded.get(entry.name)
        if loaded is None or loaded is self._draining:
            async with self._loading:
                loaded = self._loaded.get(entry.name) or await self._load(entry)
        loaded.n_requests += 1
        return loaded

    def _release(self, loaded: Loaded) -> None:
        loaded.n_requests -= 1
        loaded.last_used = time.monotonic()
        if not loaded.n_requests:
            if loaded is not self._loaded.get(loaded.entry.name):
                loaded.model.close()
            self._released.set()

    async def _load(self, entry: Entry) -> Loaded:
        while not await asyncio.to_thread(self._limit.fits, entry, self._models()):
            if idle := await self._next_idle():
                await self._drop(idle)
        await uninterrupted(self._add(entry))
        return self._loaded[entry.name]

    async def _add(self, entry: Entry) -> None:
        self._loaded[entry.name] = await asyncio.to_thread(self._open, entry, self._models())
        log(f"Loaded {entry.name}.")

    def _open(self, entry: Entry, others: list[skainet.Model]) -> Loaded:
        return Loaded(entry, skainet.load(entry.path, **self._limit.load_options(entry, others)))

    def _models(self) -> list[skainet.Model]:
        return [loaded.model for loaded in self._loaded.values()]

    async def _next_idle(self) -> Loaded | None:
        """Wait for a model to be idle, and give the least recently used. None if none is left."""
        started = time.monotonic()
        try:
            while self._loaded:
                if idle := [loaded for loaded in self.loaded if not loaded.n_requests]:
                    return idle[0]
                waited = time.monotonic() - started
                if waited > _LONGEST_WAIT_SECONDS:
                    message = "Other models are busy and leave no memory; try again later."
                    raise ApiError(503, message, code="insufficient_memory")
                if waited >= _DRAIN_AFTER_SECONDS:
                    self._draining = self._draining or self.loaded[0]
                self._released.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._released.wait(), _DRAIN_AFTER_SECONDS)
            return None
        finally:
            self._draining = None
