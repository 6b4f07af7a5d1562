"""The models in the hub's cache: finding them, and removing them through the hub's own client."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from huggingface_hub import (
    CachedFileInfo,
    CachedRepoInfo,
    CachedRevisionInfo,
    DeleteCacheStrategy,
    HFCacheInfo,
    constants,
    scan_cache_dir,
)
from huggingface_hub.file_download import repo_folder_name

from skainet.errors import SourceError
from skainet.formats.files import reading
from skainet.formats.gguf.names import is_head, is_projector, model_names, shard_names
from skainet.formats.hub.cache import MAIN, RepositoryCache, Snapshot
from skainet.formats.hub.conversions import conversions_folder
from skainet.formats.hub.fetching import first_whole
from skainet.formats.hub.selection import Request, requests_for
from skainet.formats.safetensors_reading import INDEX, SUFFIX


def cached_repositories() -> list[str]:
    """The ids of the repositories of models."""
    return list(_repositories(_scan()))


def state_of_files(repo: str) -> int:
    """A hash that changes with any file in a repository's folder."""
    states = set()
    for path in _folder(repo).rglob("*"):
        with suppress(OSError):
            status = path.stat()
            states.add((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return hash(frozenset(states))


def downloaded_path(request: Request) -> Path | None:
    """The path of a model, if it is fully downloaded. The hub is not asked."""
    snapshot = first_whole(request, _snapshots(request))
    return request.path_in(snapshot) if snapshot else None


def whole_models(repo: str) -> dict[str, Path]:
    """The path of each of a repository's fully downloaded models, by name. The hub is not asked."""
    names: dict[Path, str] = {}
    for revision in (None, *(ref for ref in RepositoryCache(repo).refs() if ref != MAIN)):
        snapshots = _snapshots(Request(repo, revision=revision))
        for snapshot in snapshots:
            for request in requests_for(repo, revision, snapshot):
                if whole := first_whole(request, snapshots):
                    names.setdefault(request.path_in(whole), request.name)
    return {name: path for path, name in names.items()}


def plan_removal(request: Request) -> tuple[list[str], DeleteCacheStrategy]:
    """The names of the models that would go, and the client's plan for deleting their files.

    A model's name takes its weights from every snapshot of its revision. A repository's or a
    revision's name takes all of it, unless that is also the name of one model among several.
    """
    scan = _scan()
    repo = _repositories(scan).get(request.repo)
    if not (scan and repo):
        raise _not_cached(request)
    # As the scan spells paths: a folder is resolved, but a file stays a link to its blob.
    models = {name: p.parent.resolve() / p.name for name, p in whole_models(request.repo).items()}
    revisions = list(repo.revisions)
    is_one_of_several = request.choice or (request.name in models and len(models) > 1)
    if is_one_of_several or request.revision:
        cache = RepositoryCache(request.repo, request.revision)
        revisions = [each for each in revisions if cache.includes(each.commit_hash)]
        if not revisions:
            raise _not_cached(request)
    folders = [revision.snapshot_path for revision in revisions]
    if converted := _conversions(request):
        names = [name for name, path in models.items() if path.parent in converted]
        return names, _with_folders(scan.delete_files(), converted)
    if is_one_of_several:
        files = _weights(revisions, request)
        if not files:
            raise _not_cached(request)
        files += _unneeded_companions(revisions, files)
        if len(files) < sum(len(revision.files) for revision in revisions):
            gone = [file.file_path for file in files] if request.choice else folders
            return [name for name in models if models[name] in gone], scan.delete_files(*files)
    converted = [each for each in map(conversions_folder, folders) if each.exists()]
    going = folders + converted
    names = [name for name, path in models.items() if any(map(path.is_relative_to, going))]
    alone = replace(scan, repos=frozenset([repo]))  # a fork has the same commits
    plan = alone.delete_revisions(*(each.commit_hash for each in revisions))
    return sorted(names), _with_folders(plan, converted)


def _conversions(request: Request) -> list[Path]:
    """The folders of the conversions that a name means, in every snapshot of its revision."""
    paths = filter(None, map(request.conversion_in, _snapshots(request)))
    return list({path.parent.resolve() for path in paths if path.exists()})


def _with_folders(plan: DeleteCacheStrategy, folders: list[Path]) -> DeleteCacheStrategy:
    """Add folders of conversions to a plan, as the client does not know of them."""
    sizes = (path.stat().st_size for each in folders for path in each.rglob("*") if path.is_file())
    return replace(
        plan,
        snapshots=plan.snapshots.union(() if plan.repos else folders),
        expected_freed_size=plan.expected_freed_size + sum(sizes),
    )


def _weights(revisions: list[CachedRevisionInfo], request: Request) -> list[CachedFileInfo]:
    """The files of one model's weights, in each of these snapshots."""
    files = [(each.snapshot_path, file) for each in revisions for file in each.files]
    if not request.choice:
        return [file for _, file in files if file.file_name.endswith((SUFFIX, INDEX))]
    known = sorted({name for snapshot in _snapshots(request) for name in snapshot.files})
    names = {shard for copy in request.ggufs_among(known) for shard in shard_names(copy)}
    return [file for top, file in files if file.file_path.relative_to(top).as_posix() in names]


def _unneeded_companions(
    revisions: list[CachedRevisionInfo], going: list[CachedFileInfo]
) -> list[CachedFileInfo]:
    """The projectors and prediction heads of these snapshots, if no GGUF model stays in them."""
    staying = {
        file: file.file_path.relative_to(each.snapshot_path).as_posix()
        for each in revisions
        for file in each.files
        if file not in going
    }
    if model_names(name for name in staying.values() if not is_head(name)):
        return []
    return [file for file, name in staying.items() if is_projector(name) or is_head(name)]


def _snapshots(request: Request) -> list[Snapshot]:
    cache = RepositoryCache(request.repo, request.revision)
    return [*cache.current(), *cache.snapshots()]


def _scan() -> HFCacheInfo | None:
    folder = Path(constants.HF_HUB_CACHE)
    with reading(folder):
        return scan_cache_dir(folder) if folder.is_dir() else None


def _folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE).resolve() / repo_folder_name(
        repo_id=repo, repo_type="model"
    )


def _repositories(scan: HFCacheInfo | None) -> dict[str, CachedRepoInfo]:
    repos = scan.repos if scan else ()
    return {repo.repo_id: repo for repo in repos if repo.repo_type == "model"}


def _not_cached(request: Request) -> SourceError:
    return SourceError(f"{request.name} is not in the cache; `skainet list` shows what is.")
