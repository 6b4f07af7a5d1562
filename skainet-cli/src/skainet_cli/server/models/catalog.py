"""Which model a request gets. A name is only ever looked up: it opens no path and no URL."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any

import skainet
from skainet_cli.server import log
from skainet_cli.server.errors import ApiError
from skainet_cli.server.models.listing import Entry, cached_entries, named_entries, normalized_name

_RELIST_SECONDS = 10
_KINDS = {
    "generate": "a model that generates text",
    "embed": "an embedding model",
    "rerank": "a reranker",
}


class Catalog:
    """The models that were named at the start or, if none was, those in the hub's cache."""

    def __init__(
        self, sources: Sequence[str], names: Sequence[str], options: Mapping[str, Any]
    ) -> None:
        if isinstance(draft := options.get("draft"), str):
            options = {**options, "draft": skainet.inspect(draft, convert=True).path}
        self._options, self.is_fixed = options, bool(sources)
        self._last_miss: tuple[str | None, float] = None, 0
        self.entries = named_entries(sources, names, options) or cached_entries(options)

    async def listed(self) -> list[Entry]:
        """The entries, with what was pulled or removed meanwhile."""
        if not self.is_fixed:
            self.entries = await asyncio.to_thread(cached_entries, self._options)
        return self.entries

    async def find(self, name: str, task: str | None) -> Entry:
        """The model of this name and task. The only one for a task goes by any name.

        With no task, it is the model of this name, or else the one that generates.
        """
        entry = await self._by_name(name, task)
        if not entry and self._was_just_missed(name):
            entry = self._fallback(name, task)
        if not (entry and (self.is_fixed or entry.path.exists())):
            await self.listed()
            entry = await self._by_name(name, task) or self._fallback(name, task)
            self._last_miss = name, time.monotonic()
        log.current.get().model = entry.name
        return entry

    async def named(self, name: str) -> Entry:
        """The model of this name, and no other."""
        entries = await self.listed()
        if not (entry := await self._by_name(name, None)):
            raise _not_found(name, entries)
        return entry

    def _was_just_missed(self, name: str) -> bool:
        """Whether this name was just looked for. Listing the cache reads each model's header."""
        missed, when = self._last_miss
        return name == missed and time.monotonic() - when < _RELIST_SECONDS

    async def _by_name(self, name: str, task: str | None) -> Entry | None:
        """The entry of this name, or else of the download that another spelling of it means."""
        wanted = normalized_name(name)
        matches = [entry for entry in self.entries if normalized_name(entry.name) == wanted]
        if not matches and "/" in name:
            path = await asyncio.to_thread(skainet.cached_path, name)
            matches = [entry for entry in self.entries if entry.path == path]
        if matches and task and not any(_may_do(entry, task) for entry in matches):
            message = f"{_what_is(matches[0])}, but this request needs {_KINDS[task]}."
            raise ApiError(400, message, param="model")
        return next((entry for entry in matches if not task or _may_do(entry, task)), None)

    def _fallback(self, name: str, task: str | None) -> Entry:
        """The entry for a name that matches none: the only one that can do the task."""
        able = [entry for entry in self.entries if entry.task == (task or "generate")]
        if not able and (not task or (len(self.entries) == 1 and _may_do(self.entries[0], task))):
            able = self.entries
        if len(able) == 1 or (able and not name):
            return able[0]
        if task and self.entries and not able:
            message = f"{_what_is(self.entries[0])}; for this request, serve {_KINDS[task]} too."
            raise ApiError(400, message, param="model")
        raise _not_found(name, able)


def _may_do(entry: Entry, task: str) -> bool:
    """Whether a model may do a task. One that generates may rerank, by answering yes or no."""
    return entry.task == task or (entry.task, task) == ("generate", "rerank")


def _what_is(entry: Entry) -> str:
    return f"{entry.name} is {_KINDS[entry.task]}"


def _not_found(name: str, entries: Sequence[Entry]) -> ApiError:
    names = ", ".join(entry.name for entry in entries)
    advice = f"choose one of {names}" if names else "get one with `skainet pull`"
    message = f"model {name[:100]!r} not found; {advice}."
    return ApiError(404, message, code="model_not_found", param="model")
