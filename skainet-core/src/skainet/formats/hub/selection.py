"""Which of a repository's files a model needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from skainet.errors import SourceError
from skainet.formats.files import quoted
from skainet.formats.gguf.names import choices, copies_of, matching, model_names, shard_names
from skainet.formats.hub.cache import Snapshot
from skainet.formats.hub.conversions import conversion_name, converted_names, converted_path
from skainet.formats.safetensors_reading import (
    CONFIG,
    INDEX,
    SIDE_FILES,
    STAGE_WEIGHTS,
    WEIGHTS,
    read_index,
    refuse_quantised,
)
from skainet.formats.vocabulary import DEFINITION_FILES

SMALL_FILES = (
    CONFIG,
    *SIDE_FILES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
)


@dataclass(frozen=True)
class Request:
    """One model of a repository."""

    repo: str
    variant: str | None = None
    """Which GGUF: a quantisation such as Q4_K_M, or words of a file's name."""
    weights: bool = True
    """False if only the tokenizer is wanted."""
    revision: str | None = None
    """A branch, tag or commit, unless it is the main branch."""
    file: str | None = None
    """Which GGUF, by its exact path in the repository."""

    @property
    def name(self) -> str:
        name = f"{self.repo}@{self.revision}" if self.revision else self.repo
        return f"{name}:{self.choice}" if self.choice else name

    @property
    def choice(self) -> str | None:
        return self.file or self.variant

    def needed_files(self, snapshot: Snapshot) -> Iterator[str]:
        """Each must be on disk before the next is asked for, as an index names its shards."""
        if name := self.gguf_in(snapshot):
            yield from shard_names(name) if self.weights else [name]
            return
        yield from settings_files(snapshot.files)
        if not self.weights:
            return
        refuse_quantised(snapshot.folder)
        yield from (name for name in snapshot.files if fnmatchcase(name, STAGE_WEIGHTS))
        if WEIGHTS in snapshot.files:
            yield WEIGHTS
        else:
            yield INDEX
            yield from sorted(set(read_index(snapshot.folder / INDEX).values()))

    def path_in(self, snapshot: Snapshot) -> Path:
        """The GGUF file, or the SafeTensors folder."""
        return self.conversion_in(snapshot) or snapshot.folder / (self.gguf_in(snapshot) or "")

    def conversion_in(self, snapshot: Snapshot) -> Path | None:
        """The file, made or not, if this asks for a quantisation of the SafeTensors model."""
        if not (self.weights and (name := conversion_name(self.variant))):
            return None
        path = converted_path(snapshot.folder, name)
        return path if self._converts(snapshot.files) or path.exists() else None

    def _converts(self, files: list[str]) -> bool:
        is_quantisation = conversion_name(self.variant) and not self.file
        return bool(is_quantisation and _has_weights(files) and not model_names(files))

    def gguf_in(self, snapshot: Snapshot) -> str | None:
        """The first shard of the GGUF to use, or None for the SafeTensors model."""
        copies = self.ggufs_among(snapshot.files)
        downloaded = (name for name in copies if snapshot.has(shard_names(name)))
        return next(downloaded, copies[0]) if copies else None

    def ggufs_among(self, files: list[str]) -> list[str]:
        """The first shard of each copy of the GGUF that is meant, the whole one first."""
        choice = self.choice
        if not choice and (_has_weights(files) or (not self.weights and has_tokenizer(files))):
            return []
        if self._converts(files):
            return []
        if choice and choice in files and choice.lower().endswith(".gguf"):
            return shard_names(choice)[:1]
        models = model_names(files)
        if not models:
            mark = WEIGHTS if self.weights else DEFINITION_FILES[0]
            raise SourceError(
                f"{self.repo} has no GGUF files; name it without :{choice}, or with a "
                "quantisation to convert it to, such as :Q4_K_M."
                if choice
                else f"{self.repo} has neither {mark} nor a GGUF file, so it cannot be used."
            )
        matches = [] if self.file else matching(self.variant, files)
        if len(matches) == 1:
            return copies_of(matches[0], files)
        problem = "several GGUF files" if matches else "no GGUF file"
        known = ", ".join(choices(matches if choice and matches else models))
        raise SourceError(
            f"{self.repo} has {problem}{f' for {quoted(choice)}' if choice else ''}; "
            f"name it as {self.repo}:CHOICE, with one of: {known}."
        )


def _has_weights(files: list[str]) -> bool:
    return WEIGHTS in files or INDEX in files


def has_tokenizer(files: list[str]) -> bool:
    """The older kinds of file yield to a GGUF beside them, which also has the chat template."""
    usable = DEFINITION_FILES[:1] if model_names(files) else DEFINITION_FILES
    return any(name in files for name in usable)


def settings_files(files: list[str]) -> list[str]:
    """Those that a SafeTensors model needs beside its weights: settings and the tokenizer."""
    small = [name for name in files if any(fnmatchcase(name, each) for each in SMALL_FILES)]
    return small + [name for name in DEFINITION_FILES if name in files][:1]


def requests_for(repo: str, revision: str | None, snapshot: Snapshot) -> list[Request]:
    """One for each model among a repository's files, and for each that was converted from them."""
    files = snapshot.files
    variants = [*([None] if _has_weights(files) else []), *choices(model_names(files))]
    variants += converted_names(snapshot.folder)
    return [Request(repo, variant, revision=revision) for variant in variants]
