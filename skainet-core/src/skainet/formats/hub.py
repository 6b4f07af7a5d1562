"""Models on the Hugging Face hub: downloading what is not cached, and explaining failures."""

import errno
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from skainet.errors import SkainetError, SourceError
from skainet.formats.files import quoted
from skainet.formats.hub_cache import RepositoryCache, Snapshot
from skainet.formats.hub_selection import Request

TIMEOUT_SECONDS = 15

_ID = re.compile(r"(?P<repo>\w[\w.-]{0,95}/\w[\w.-]{0,95})(:(?P<variant>.+))?", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SIGN_IN = "sign in with `hf auth login` or set HF_TOKEN"
_CACHE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR)


def parse(name: str, *, weights: bool) -> Request | None:
    """What `owner/repo` or `owner/repo:VARIANT` asks for, or None if the name is neither."""
    match = _ID.fullmatch(name)
    return Request(match["repo"], match["variant"], weights) if match else None


def fetch(request: Request, *, newest: bool = False) -> Path:
    """The model's file or folder in the cache.

    The hub is asked only if something is missing, or for the `newest` commit.
    """
    cache = RepositoryCache(request.repo)
    if not newest and (path := first_whole(request, cache.current())):
        return path
    try:
        commit, files = _list_files(request.repo)
    except SourceError:
        if path := first_whole(request, cache.snapshots()):
            return path
        raise
    snapshot = cache.record(commit, files)
    for name in request.needed_files(snapshot):
        _download(request.repo, commit, name)
    cache.make_current(snapshot)
    return request.path_in(snapshot)


def first_whole(request: Request, snapshots: Iterable[Snapshot]) -> Path | None:
    """The model in the first snapshot that has all of its files."""
    for snapshot in snapshots:
        with suppress(SkainetError):
            if all((snapshot.folder / name).exists() for name in request.needed_files(snapshot)):
                return request.path_in(snapshot)
    return None


def _list_files(repo: str) -> tuple[str, list[str]]:
    import huggingface_hub

    try:
        info = huggingface_hub.HfApi().model_info(repo, timeout=TIMEOUT_SECONDS)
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
            raise SourceError(
                f"{repo} cannot be saved in the cache ({error.strerror}); make room, or set "
                "HF_HOME to a folder that can take it."
            ) from error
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
