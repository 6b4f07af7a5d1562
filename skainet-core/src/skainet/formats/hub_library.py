"""The models in the hub's cache: finding them, and removing them through the hub's own client."""

from dataclasses import replace
from pathlib import Path

from huggingface_hub import (
    CachedFileInfo,
    CachedRepoInfo,
    DeleteCacheStrategy,
    HFCacheInfo,
    constants,
    scan_cache_dir,
)

from skainet.errors import SourceError
from skainet.formats.files import reading
from skainet.formats.gguf_reading import shard_names
from skainet.formats.hub import first_whole
from skainet.formats.hub_cache import RepositoryCache, Snapshot
from skainet.formats.hub_selection import Request, requests_for
from skainet.formats.safetensors_reading import INDEX, SUFFIX


def cached_repositories() -> list[str]:
    """The ids of the repositories of models."""
    return list(_repositories(_scan()))


def whole_models(repo: str) -> dict[str, Path]:
    """The path of each of a repository's fully downloaded models, by name. The hub is not asked."""
    snapshots = _snapshots(repo)
    names: dict[Path, str] = {}
    for snapshot in snapshots:
        for request in requests_for(repo, snapshot.files):
            if path := first_whole(request, snapshots):
                names.setdefault(path, request.name)
    return {name: path for path, name in names.items()}


def plan_removal(request: Request) -> tuple[list[str], DeleteCacheStrategy]:
    """The names of the models that would go, and the client's plan for deleting their files.

    A model's name takes its weights from every snapshot. A repository's name takes all of it,
    unless that is also the name of one model among several.
    """
    scan = _scan()
    repo = _repositories(scan).get(request.repo)
    if not (scan and repo):
        raise _not_cached(request)
    models = whole_models(request.repo)
    is_one_of_several = request.variant or (request.name in models and len(models) > 1)
    if is_one_of_several:
        files = _weights(repo, request)
        if not files:
            raise _not_cached(request)
        if len(files) < sum(len(revision.files) for revision in repo.revisions):
            snapshots = _snapshots(request.repo)
            chosen = {first_whole(request, [snapshot]) for snapshot in snapshots}
            return [name for name in models if models[name] in chosen], scan.delete_files(*files)
    commits = (revision.commit_hash for revision in repo.revisions)
    alone = replace(scan, repos=frozenset([repo]))  # a fork has the same commits
    return sorted(models), alone.delete_revisions(*commits)


def _weights(repo: CachedRepoInfo, request: Request) -> list[CachedFileInfo]:
    """The files of one model's weights, in every snapshot."""
    files = [(each.snapshot_path, file) for each in repo.revisions for file in each.files]
    if request.variant is None:
        return [file for _, file in files if file.file_name.endswith((SUFFIX, INDEX))]
    known = {name for snapshot in _snapshots(request.repo) for name in snapshot.files}
    names = shard_names(request.gguf_among(sorted(known)) or "")
    return [file for top, file in files if file.file_path.relative_to(top).as_posix() in names]


def _snapshots(repo: str) -> list[Snapshot]:
    cache = RepositoryCache(repo)
    return [*cache.current(), *cache.snapshots()]


def _scan() -> HFCacheInfo | None:
    folder = Path(constants.HF_HUB_CACHE)
    with reading(folder):
        return scan_cache_dir(folder) if folder.is_dir() else None


def _repositories(scan: HFCacheInfo | None) -> dict[str, CachedRepoInfo]:
    repos = scan.repos if scan else ()
    return {repo.repo_id: repo for repo in repos if repo.repo_type == "model"}


def _not_cached(request: Request) -> SourceError:
    return SourceError(f"{request.name} is not in the cache; `skainet list` shows what is.")
