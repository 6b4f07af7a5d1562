"""Models on the Hugging Face hub: downloading what is not cached, and explaining failures."""

import errno
import logging
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from skainet.errors import SkainetError, SourceError
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.files import quoted
from skainet.formats.gguf.names import choices, model_names, quantisation, shard_names
from skainet.formats.hub.cache import RepositoryCache, Snapshot, not_saved, repository_of
from skainet.formats.hub.conversions import conversion_name
from skainet.formats.hub.preview import preview_remote_gguf
from skainet.formats.hub.selection import Request, settings_files
from skainet.formats.safetensors_reading import PROCESSOR_FILES, PROMPTS_FILE, preview_safetensors

TIMEOUT_SECONDS = 15

Check = Callable[[Checkpoint], None]
"""Is shown a model whose weights are not downloaded yet, and raises to refuse it."""

_log = logging.getLogger(__name__)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SIGN_IN = "sign in with `hf auth login` or set HF_TOKEN"
_CACHE_FAULTS = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR),
    errno.ENOENT,  # on Windows: a missing drive, a file in a folder's place, or too long a path
)


class NotConvertedError(SourceError):
    """A name asks for a quantisation of a repository's SafeTensors that is yet to be made."""

    def __init__(self, request: Request, *, is_source_cached: bool) -> None:
        super().__init__(f"{request.name} is not converted yet; `skainet pull` converts it.")
        self.request, self.is_source_cached = request, is_source_cached
        self.quantize = conversion_name(request.variant) or ""


def fetch(
    request: Request, *, newest: bool = False, check: Check | None = None, with_head: bool = False
) -> Path:
    """The model's file or folder in the cache.

    The hub is asked only if something is missing, or for the `newest` commit. `with_head`, a
    GGUF's prediction head then comes along, but the model does not count as missing without it.
    """
    cache = RepositoryCache(request.repo, request.revision)
    if not newest and (snapshot := first_whole(request, cache.current(), PROCESSOR_FILES)):
        return _announced(request, snapshot)
    if not newest:
        _check_converted(request, cache.current())
    try:
        commit, files = _list_files(request.repo, request.revision)
    except SourceError:
        if snapshot := first_whole(request, cache.snapshots()):
            return _announced(request, snapshot)
        _check_converted(request, cache.snapshots())
        raise
    snapshot = cache.record(commit, files)
    if converted := request.conversion_in(snapshot):
        if not converted.exists():
            raise NotConvertedError(request, is_source_cached=False)
        cache.make_current(snapshot)
        return converted
    path = _announced(request, snapshot)
    if check and not first_whole(request, [snapshot]) and (preview := _preview(request, snapshot)):
        check(preview)
    for name in request.needed_files(snapshot):
        _download(request.repo, commit, name)
    cache.make_current(snapshot)
    if with_head and path.is_file():
        _fetch_head(snapshot, path)
    return path


def _check_converted(request: Request, snapshots: list[Snapshot]) -> None:
    """Raise if a missing model can be converted from SafeTensors that are already downloaded."""
    convertible = filter(request.conversion_in, snapshots)
    if first_whole(replace(request, variant=None), convertible):
        raise NotConvertedError(request, is_source_cached=True)


def _fetch_head(snapshot: Snapshot, model: Path) -> None:
    try:
        for head in snapshot.heads_for(model)[:1]:
            for name in shard_names(head):
                fetch_file(snapshot, name)
    except SourceError as error:
        _log.warning("The model has no prediction head until `skainet pull` gets it. %s", error)


def fetch_file(snapshot: Snapshot, name: str) -> None:
    """Download one more file of a cached snapshot, at that snapshot's commit."""
    repo = repository_of(snapshot.folder)
    assert repo
    _download(repo, snapshot.commit, name)


def first_whole(
    request: Request,
    snapshots: Iterable[Snapshot],
    optional: Collection[str] = (*PROCESSOR_FILES, PROMPTS_FILE),
) -> Snapshot | None:
    """The first snapshot that has all of the model's files but the `optional` ones.

    By default those are the files that 0.1.0 did not download, so that its downloads open offline.
    """
    for snapshot in snapshots:
        if converted := request.conversion_in(snapshot):
            if converted.exists():
                return snapshot
            continue
        with suppress(SkainetError):
            needed = request.needed_files(snapshot)
            if snapshot.has(name for name in needed if name not in optional):
                return snapshot
    return None


def _announced(request: Request, snapshot: Snapshot) -> Path:
    """The model's path. If it is our choice among several GGUFs, the user is told."""
    name, models = request.gguf_in(snapshot), model_names(snapshot.files)
    if name and not request.choice and len(models) > 1:
        _log.warning(
            "Using %s of %s; for another, add :CHOICE to the name, with one of: %s.",
            quantisation(name),
            request.name,
            ", ".join(choices(models)),
        )
    return request.path_in(snapshot)


def _preview(request: Request, snapshot: Snapshot) -> Checkpoint | None:
    """The model as its header or its small files describe it."""
    if name := request.gguf_in(snapshot):
        return preview_remote_gguf(request.repo, snapshot.commit, name)
    for name in settings_files(snapshot.files):
        _download(request.repo, snapshot.commit, name)
    return preview_safetensors(snapshot.folder)


def _list_files(repo: str, revision: str | None) -> tuple[str, list[str]]:
    import huggingface_hub

    try:
        info = huggingface_hub.HfApi().model_info(repo, revision=revision, timeout=TIMEOUT_SECONDS)
    except huggingface_hub.errors.RevisionNotFoundError as error:
        raise SourceError(f"{repo} has no branch, tag or commit {quoted(revision)}.") from error
    except Exception as error:  # the client's HTTP library differs from version to version
        raise _refusal(repo, error) or SourceError(
            f"{repo} is not a local path and is not fully cached, and the hub cannot be reached "
            f"({_summary(error)}); check the path, or the network connection and HF_HUB_OFFLINE."
        ) from error
    if info.sha is None or not _COMMIT.fullmatch(info.sha):
        raise SourceError(f"The hub named no commit for {repo}; check HF_ENDPOINT and any proxy.")
    names = (file.rfilename for file in info.siblings or [])
    return info.sha, [name for name in names if name.isprintable()]


def _download(repo: str, commit: str, name: str) -> None:
    """The client shows progress on a terminal, retries, and never leaves half a file in place."""
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download(repo, name, revision=commit)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _CACHE_FAULTS:
            raise not_saved(repo, error) from error
        raise _refusal(repo, error) or SourceError(
            f"The download of {name} from {repo} was interrupted ({_summary(error)}); check the "
            "network connection and try again, which keeps the files that are complete."
        ) from error


def _refusal(repo: str, error: Exception) -> SourceError | None:
    """The hub's reason, if it answered and said no."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return SourceError(
            f"{repo} is a gated repository; accept its terms at https://huggingface.co/{repo}, "
            f"then {_SIGN_IN}."
        )
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if status == 404 or isinstance(
        error, errors.RepositoryNotFoundError | errors.HFValidationError
    ):
        return SourceError(
            f"{repo} does not exist as a local path, and was not found as a repository on the hub; "
            f"check the spelling or, if it is private, {_SIGN_IN}."
        )
    if status in (401, 403):
        return SourceError(
            f"{repo} is not a local path, and the hub denied access to it (HTTP {status}); check "
            f"the spelling or {_SIGN_IN}."
        )
    return None


def _summary(error: Exception) -> str:
    return quoted(str(error).strip().partition("\n")[0] or type(error).__name__)
