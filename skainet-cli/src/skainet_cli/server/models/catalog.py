"""Which model a request gets. A name is only ever looked up: it opens no path and no URL."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import skainet
from skainet_cli.server import log
from skainet_cli.server.errors import ApiError
from skainet_cli.terminal import one_line

_FOR_ANY_MODEL = {"backend", "threads", "quantize"}
"""The options of `load` that encoders take when they are served beside models that generate."""
_RELIST_SECONDS = 10
_KINDS = {
    "generate": "a model that generates text",
    "embed": "an embedding model",
    "rerank": "a reranker",
}


@dataclass(frozen=True)
class Entry:
    """A model that may be served, whether it is loaded or not."""

    name: str
    path: Path
    task: str
    options: Mapping[str, Any]
    """Those of `skainet.load`."""
    context: int
    nbytes: int
    modified: float
    format: str
    family: str
    n_parameters: int
    encoding: str
    has_vision: bool


class Catalog:
    """The models that were named at the start or, if none was, those in the hub's cache."""

    def __init__(
        self, sources: Sequence[str], names: Sequence[str], options: Mapping[str, Any]
    ) -> None:
        """Each source is checked now, and fetched if need be. `names` go to the first ones."""
        if isinstance(draft := options.get("draft"), str):
            options = {**options, "draft": skainet.inspect(draft, convert=True).path}
        self._options, self.is_fixed = options, bool(sources)
        self._last_miss: tuple[str | None, float] = None, 0
        infos = [skainet.inspect(source, convert=True) for source in sources]
        self._has_decoders = not infos or any(info.task == "generate" for info in infos)
        names = [*names, *_public_names(sources)[len(names) :]]
        if len(set(map(_plain, names))) != len(sources):
            raise skainet.ArgumentError("Each model needs a name of its own; give one --name each.")
        self.entries = list(map(self._named, names, infos)) if sources else self._cached()

    async def listed(self) -> list[Entry]:
        """The entries, with what was pulled or removed meanwhile."""
        if not self.is_fixed:
            self.entries = await asyncio.to_thread(self._cached)
        return self.entries

    async def find(self, name: str, task: str | None) -> Entry:
        """The model of this name and task. The only one for a task goes by any name.

        With no task, it is the model of this name, or else the one that generates.
        """
        entry = await self._called(name, task)
        if not entry and self._was_just_missed(name):
            entry = self._only(name, task)
        if not (entry and (self.is_fixed or entry.path.exists())):
            await self.listed()
            entry = await self._called(name, task) or self._only(name, task)
            self._last_miss = name, time.monotonic()
        log.current.get().model = entry.name
        return entry

    async def named(self, name: str) -> Entry:
        """The model of this name, and no other."""
        entries = await self.listed()
        if not (entry := await self._called(name, None)):
            raise _not_found(name, entries)
        return entry

    def _was_just_missed(self, name: str) -> bool:
        """Whether this name was just looked for. Listing the cache reads each model's header."""
        missed, when = self._last_miss
        return name == missed and time.monotonic() - when < _RELIST_SECONDS

    async def _called(self, name: str, task: str | None) -> Entry | None:
        """The entry of this name, or else of the download that another spelling of it means."""
        matches = [entry for entry in self.entries if _plain(entry.name) == _plain(name)]
        if not matches and "/" in name:
            path = await asyncio.to_thread(skainet.cached_path, name)
            matches = [entry for entry in self.entries if entry.path == path]
        if matches and task and not any(_may_do(entry, task) for entry in matches):
            message = f"{_what_is(matches[0])}, but this request needs {_KINDS[task]}."
            raise ApiError(400, message, param="model")
        return next((entry for entry in matches if not task or _may_do(entry, task)), None)

    def _only(self, name: str, task: str | None) -> Entry:
        able = [entry for entry in self.entries if entry.task == (task or "generate")]
        if not able and (not task or (len(self.entries) == 1 and _may_do(self.entries[0], task))):
            able = self.entries
        if len(able) == 1 or (able and not name):
            return able[0]
        if task and self.entries and not able:
            message = f"{_what_is(self.entries[0])}; for this request, serve {_KINDS[task]} too."
            raise ApiError(400, message, param="model")
        raise _not_found(name, able)

    def _options_for(self, task: str | None) -> Mapping[str, Any]:
        if task == "generate" or not self._has_decoders:
            return self._options
        return {name: value for name, value in self._options.items() if name in _FOR_ANY_MODEL}

    def _named(self, name: str, info: skainet.ModelInfo) -> Entry:
        if info.unsupported:
            raise skainet.UnsupportedModelError(info.unsupported)
        path, options = Path(info.path).absolute(), self._options_for(info.task)
        context = skainet.plan(path, **options).context  # which refuses what cannot be run
        encodings = Counter(tensor.encoding for tensor in info.tensors if len(tensor.shape) > 1)
        return Entry(
            name=name,
            path=path,
            task=str(info.task),
            options=options,
            context=context,
            nbytes=info.nbytes,
            modified=path.stat().st_mtime,
            format=info.format,
            family=info.architecture,
            n_parameters=info.n_parameters,
            encoding=encodings.most_common(1)[0][0],
            has_vision=info.has_vision or "projector" in options,
        )

    def _cached(self) -> list[Entry]:
        shared = Entry.__annotations__.keys() - {"options", "context"}
        return [
            Entry(
                options=(options := self._options_for(model.task)),
                context=options.get("context", model.trained_context),
                **{name: getattr(model, name) for name in shared},
            )
            for model in skainet.list_models()
        ]


def _may_do(entry: Entry, task: str) -> bool:
    """Some models that generate can rerank, by answering yes or no. The others say so in use."""
    return entry.task == task or (entry.task, task) == ("generate", "rerank")


def _what_is(entry: Entry) -> str:
    return f"{entry.name} is {_KINDS[entry.task]}"


def _not_found(name: str, entries: Sequence[Entry]) -> ApiError:
    names = ", ".join(entry.name for entry in entries)
    advice = f"choose one of {names}" if names else "get one with `skainet pull`"
    message = f"model {name[:100]!r} not found; {advice}."
    return ApiError(404, message, code="model_not_found", param="model")


def _plain(name: str) -> str:
    """A name without what Ollama's clients add to it."""
    return name.lower().removeprefix("hf.co/").removesuffix(":latest")


def _public_names(sources: Sequence[str]) -> list[str]:
    """Clients are told a model's folder only where two files have one name."""

    def name_of(source: str, n_parts: int) -> str:
        path = Path(source).expanduser()
        return one_line("/".join(path.absolute().parts[-n_parts:]) if path.exists() else source)

    counts = Counter(name_of(source, 1) for source in sources)
    return [name_of(source, 1 + (counts[name_of(source, 1)] > 1)) for source in sources]
