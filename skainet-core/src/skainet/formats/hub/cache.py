"""One repository's folder in the cache that all of the hub's clients share.

Beside the files we keep a list of all that the repository has. It tells a whole download from a
partial one, so a cached model opens with no request and without importing the hub's client.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from skainet.errors import SkainetError, SourceError
from skainet.formats.files import read_json
from skainet.formats.gguf.names import heads_for, projectors_for

MAIN = "main"
OWN_FOLDER = ".skainet"
"""What we keep in a repository's folder, where other clients do not look."""
_PREFIX = "models--"
_VISIBLE = "[!.]*"  # Finder leaves a .DS_Store in each folder that it shows


def not_saved(what: str | Path, error: OSError) -> SourceError:
    """The error for a cache that is full or read-only."""
    return SourceError(
        f"{what} cannot be saved in the cache ({error.strerror}); make room, or set HF_HOME "
        "to a folder that can take it."
    )


def repository_of(path: Path) -> str | None:
    """The id of the repository, if the path is the folder of one of its snapshots."""
    root = path.parent.parent.name
    if path.parent.name == "snapshots" and root.startswith(_PREFIX):
        return root.removeprefix(_PREFIX).replace("--", "/")
    return None


@dataclass(frozen=True)
class Snapshot:
    """The files that a repository has at one commit, of which `folder` holds those downloaded."""

    folder: Path
    files: list[str]

    @property
    def commit(self) -> str:
        return self.folder.name

    def has(self, names: Iterable[str]) -> bool:
        """Whether all of these files are downloaded."""
        return all((self.folder / name).exists() for name in names)

    def projectors_for(self, model: Path) -> list[str]:
        """The names of the likeliest projectors for one of the repository's GGUFs."""
        name = model.relative_to(self.folder).as_posix()
        return projectors_for(name, self.files, lambda each: self.has([each]))

    def heads_for(self, model: Path) -> list[str]:
        """The names of the likeliest prediction heads for one of the repository's GGUFs."""
        name = model.relative_to(self.folder).as_posix()
        return heads_for(name, self.files, lambda each: self.has([each]))


def snapshot_of(path: Path) -> Snapshot | None:
    """The snapshot in our cache that holds a file, if the repository's files are on record."""
    for folder in path.parents:
        if repo := repository_of(folder):
            recorded = RepositoryCache(repo).recorded(folder.name)
            return next((each for each in recorded if each.folder == folder), None)
    return None


class RepositoryCache:
    """The cached snapshots of one branch, tag or commit: by default, of the main branch."""

    def __init__(self, repo: str, revision: str | None = None) -> None:
        from huggingface_hub import constants

        self._root = Path(constants.HF_HUB_CACHE).absolute() / (_PREFIX + repo.replace("/", "--"))
        self._revision, self._refs = revision or MAIN, self._root / "refs"
        self._lists = self._root / OWN_FOLDER

    def record(self, commit: str, files: list[str]) -> Snapshot:
        """Notes what the hub says that a commit has. A read-only cache does without the note."""
        with suppress(OSError):
            self._lists.mkdir(parents=True, exist_ok=True)
            (self._lists / commit).write_text(json.dumps(files), "utf-8")
        return Snapshot(self._folder(commit), files)

    def make_current(self, snapshot: Snapshot) -> None:
        """Other clients need this to find the files offline, and to spare them when pruning."""
        with suppress(OSError):
            ref = self._refs / self._revision
            ref.parent.mkdir(parents=True, exist_ok=True)
            ref.write_text(snapshot.commit, "ascii")

    def refs(self) -> dict[str, str]:
        """The commit of each branch, tag or commit that was fetched by name."""
        commits = {}
        for path in sorted(self._refs.rglob(_VISIBLE)):
            with suppress(OSError, ValueError):
                commits[path.relative_to(self._refs).as_posix()] = path.read_text("ascii").strip()
        return commits

    def current(self) -> list[Snapshot]:
        """The snapshot that any client fetched last, if its files are on record."""
        with suppress(OSError, ValueError):
            return self.recorded(self.refs().get(self._revision, self._revision))
        return []

    def includes(self, commit: str) -> bool:
        """Whether a cached commit is this revision's. The main branch has all that no other has."""
        refs = self.refs()
        is_unclaimed = self._revision == MAIN and commit not in refs.values()
        return is_unclaimed or commit == refs.get(self._revision, self._revision)

    def snapshots(self) -> list[Snapshot]:
        """All of them, newest first. One that only other clients have filled is taken as whole."""
        found = self._root.glob(f"snapshots/{_VISIBLE}")
        folders = [each for each in found if self.includes(each.name)]
        folders.sort(key=lambda each: -each.stat().st_mtime)
        recorded = [each for folder in folders for each in self.recorded(folder.name)]
        return recorded + [
            Snapshot(folder, [path.relative_to(folder).as_posix() for path in folder.rglob("*")])
            for folder in folders
            if not (self._lists / folder.name).exists()
        ]

    def recorded(self, commit: str) -> list[Snapshot]:
        """A commit's snapshot, if its files are on record."""
        with suppress(SkainetError):
            return [Snapshot(self._folder(commit), read_json(self._lists / commit, list))]
        return []

    def _folder(self, commit: str) -> Path:
        return self._root / "snapshots" / commit
