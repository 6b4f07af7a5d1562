"""The models in the hub's cache: downloading, listing and removing them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from skainet.api.conversion.on_demand import converts_on_demand
from skainet.api.inspection import has_vision
from skainet.architectures import describe
from skainet.architectures.description import Task
from skainet.architectures.heads.registry import is_head_alone
from skainet.architectures.loading import build_head, refuse_unsupported
from skainet.errors import ArgumentError, SkainetError, SourceError
from skainet.formats import open_checkpoint
from skainet.formats.files import quoted
from skainet.formats.hub.fetching import fetch
from skainet.formats.hub.library import (
    cached_repositories,
    downloaded_path,
    plan_removal,
    state_of_files,
    whole_models,
)
from skainet.formats.hub.names import parse_name
from skainet.formats.hub.selection import Request
from skainet.formats.in_use import wait_until_unused
from skainet.formats.projectors import fetch_missing_files
from skainet.tensors.packed import commonest_encoding, count_values


@dataclass(frozen=True)
class CachedModel:
    """A model that has been downloaded."""

    name: str
    """As `load` takes it: "owner/repo", or "owner/repo:Q4_K_M" for a GGUF."""
    path: Path
    """A source that opens without the network."""
    task: Task | Literal["draft"]
    """What it does, such as "generate" or "embed". `pull` says "draft" of a prediction head."""
    family: str
    format: str
    encoding: str
    """That of most of its weights, such as "Q4_K"."""
    n_parameters: int
    trained_context: int
    nbytes: int
    """The size of the files that hold its weights."""
    modified: float
    """When it was downloaded, in seconds since the epoch."""
    has_vision: bool
    """Whether it takes images."""


@dataclass(frozen=True)
class Removal:
    """What removing a name takes from the cache."""

    names: tuple[str, ...]
    """The models that go. There is none if only an unfinished download does."""
    nbytes: int
    """The space that is freed."""


@converts_on_demand
def pull(name: str) -> CachedModel:
    """Download a model from the hub, or bring a cached one up to its repository's newest commit.

    A GGUF's projector and its prediction head come with it. A quantisation of a repository of
    SafeTensors, as in "owner/repo:Q4_K_M", is converted, once for each commit.
    """
    request = _request(name)
    path = fetch(request, newest=True, check=refuse_unsupported, with_head=True)
    fetch_missing_files(open_checkpoint(path))
    names = {path: name for name, path in whole_models(request.repo).items()}
    return _describe(names.get(path, request.name), path)


def list_models() -> list[CachedModel]:
    """The cached models that are whole and can be run, by name. Only their headers are read."""
    models = []
    for repo in cached_repositories():
        state = state_of_files(repo)
        for name, path in whole_models(repo).items():
            with suppress(SkainetError):  # the cache is shared with other programs
                models.append(_describe_once(name, path, state))
    runnable = (model for model in models if model.task != "draft")
    return sorted(runnable, key=lambda model: model.name.casefold())


def cached_path(name: str) -> Path | None:
    """Where the model lies that a name on the hub means, or None if it is not downloaded.

    It takes each spelling that `load` does, but never asks the hub and never opens a local path.
    """
    with suppress(ArgumentError, OSError):
        return downloaded_path(_request(name))
    return None


def remove(name: str, *, confirm: Callable[[Removal], bool] | None = None) -> Removal | None:
    """Delete a model from the cache, or every model of a repository, and tell what went.

    `confirm` is first shown what would go. If it says no, nothing is deleted and None is returned.
    """
    request = _request(name)
    names, plan = plan_removal(request)
    removal = Removal(tuple(names), plan.expected_freed_size)
    if confirm and not confirm(removal):
        return None
    going = plan.repos | plan.snapshots | plan.blobs | plan.files
    try:
        wait_until_unused(path for top in going for path in (top, *top.rglob("*")))
        plan.execute()
    except OSError as error:
        raise SourceError(f"{request.name} cannot be removed: {error.strerror}.") from None
    if left := next(filter(Path.exists, going), None):  # the client only logs a refusal
        raise SourceError(f"{left} cannot be removed; check the permissions of the cache.")
    return removal


def _request(name: str) -> Request:
    if request := isinstance(name, str) and parse_name(name):
        return request
    raise ArgumentError(
        f"{quoted(name)} does not name a model on the hub, as owner/repo or owner/repo:Q4_K_M does."
    )


@lru_cache(maxsize=4096)
def _describe_once(name: str, path: Path, state: int) -> CachedModel:
    """`_describe`, unless the files are as they were. A server lists its models again and again."""
    return _describe(name, path)


def _describe(name: str, path: Path) -> CachedModel:
    checkpoint = open_checkpoint(path)
    tensors = checkpoint.tensors.values()
    task: Task | Literal["draft"]
    if is_head_alone(checkpoint):
        head = build_head(checkpoint, None)
        task, family, context = "draft", head.kind.name, head.net.config["context_length"].count()
    else:
        description = describe(checkpoint)
        task, family, context = description.task, description.family, description.trained_context
    return CachedModel(
        name=name,
        path=path,
        task=task,
        family=family,
        format=checkpoint.format,
        encoding=commonest_encoding(tensors).name,
        n_parameters=count_values(tensors),
        trained_context=context,
        nbytes=sum(len(file.mapping) for file in checkpoint.files),
        modified=max(file.path.stat().st_mtime for file in checkpoint.files),
        has_vision=has_vision(checkpoint),
    )
