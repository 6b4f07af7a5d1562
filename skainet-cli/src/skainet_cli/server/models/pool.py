"""The models in memory: loaded on demand, and dropped when idle if another needs their room."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from functools import partial

import skainet
from skainet_cli.server.errors import ApiError
from skainet_cli.server.log import log
from skainet_cli.server.models.catalog import Entry
from skainet_cli.server.tasks import to_the_end
from skainet_cli.terminal import size

_PATIENCE_SECONDS = 2
"""After this wait for an idle model, one that is busy takes no new requests, so that it ends."""
_LONGEST_WAIT_SECONDS = 600


@dataclass(eq=False)
class Loaded:
    entry: Entry
    model: skainet.Model
    n_requests: int = 0
    last_used: float = field(default_factory=time.monotonic)


class Pool:
    """Only the event loop calls it, once the server has started."""

    def __init__(self, max_memory: str | None) -> None:
        self._max_memory = max_memory
        self._loaded: dict[str, Loaded] = {}
        self._draining: Loaded | None = None
        self._loading = asyncio.Lock()  # whose waiters take turns
        self._released = asyncio.Event()

    @property
    def loaded(self) -> list[Loaded]:
        """The least recently used comes first."""
        return sorted(self._loaded.values(), key=lambda loaded: loaded.last_used)

    def context_of(self, entry: Entry) -> int:
        loaded = self._loaded.get(entry.name)
        return loaded.model.context_length if loaded else entry.context

    def preload(self, entry: Entry) -> skainet.Model:
        """Load the first model, before the server starts."""
        self._fits(entry, [])
        self._loaded[entry.name] = loaded = self._open(entry, [])
        return loaded.model

    def close(self) -> None:
        for loaded in self._loaded.values():
            loaded.model.close()

    @contextlib.asynccontextmanager
    async def using(self, entry: Entry) -> AsyncIterator[skainet.Model]:
        """The model, which stays loaded meanwhile. If its file changes, the next use reloads it."""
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
        await to_the_end(asyncio.to_thread(idle.model.close))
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
        while not await asyncio.to_thread(self._fits, entry, self.loaded):
            if idle := await self._next_idle():
                await self._drop(idle)
        await to_the_end(self._add(entry))
        return self._loaded[entry.name]

    async def _add(self, entry: Entry) -> None:
        self._loaded[entry.name] = await asyncio.to_thread(self._open, entry, self.loaded)
        log(f"Loaded {entry.name}.")

    def _open(self, entry: Entry, others: list[Loaded]) -> Loaded:
        return Loaded(entry, skainet.load(entry.path, **self._sized(entry, others).options))

    def _sized(self, entry: Entry, others: list[Loaded]) -> Entry:
        """The entry with as many sequences as --max-memory allows, if that is below the default."""
        if not self._max_memory or "max_sequences" in entry.options:
            return entry
        plan = partial(skainet.plan, entry.path, **entry.options)
        left = max(1, plan(budget=self._max_memory).budget_bytes - _held_bytes(others))
        if (n_sequences := plan(budget=left).max_sequences) >= plan().max_sequences:
            return entry
        return replace(entry, options={**entry.options, "max_sequences": n_sequences})

    def _fits(self, entry: Entry, others: list[Loaded]) -> bool:
        """Whether a model fits beside the others. It raises if dropping them would not help."""
        entry, held = self._sized(entry, others), _held_bytes(others)
        plan = skainet.plan(entry.path, **entry.options)
        cap = plan.budget_bytes + held
        if self._max_memory:
            given = skainet.plan(entry.path, **entry.options, budget=self._max_memory)
            cap = min(cap, given.budget_bytes)
            if plan.total_bytes > given.budget_bytes:
                raise skainet.InsufficientMemoryError(
                    f"{entry.name} needs {size(plan.total_bytes)}, which is more than "
                    "--max-memory; raise that, or lower --context."
                )
        if not others:
            return True  # or else `load` says why not
        alone = skainet.plan(entry.path, **entry.options, budget=cap)
        if not alone.can_load:
            raise skainet.InsufficientMemoryError(
                f"{entry.name} needs {size(alone.unpageable_bytes)}, but even alone it would have "
                f"{size(cap)}; see `skainet plan`."
            )
        # `load` shortens a default context to fit, which should not cost most of it.
        return plan.total_bytes + held <= cap and 2 * plan.context >= alone.context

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
                if waited >= _PATIENCE_SECONDS:
                    self._draining = self._draining or self.loaded[0]
                self._released.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._released.wait(), _PATIENCE_SECONDS)
            return None
        finally:
            self._draining = None


def _held_bytes(models: list[Loaded]) -> int:
    return sum(loaded.model.plan.model_bytes for loaded in models)
