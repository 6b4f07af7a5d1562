"""Which of a repository's files a model needs."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from skainet.errors import SourceError
from skainet.formats.files import quoted
from skainet.formats.gguf_reading import first_shards, shard_names
from skainet.formats.hub_cache import Snapshot
from skainet.formats.safetensors_reading import (
    CONFIG,
    INDEX,
    SIDE_FILES,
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
_QUANTISATION = re.compile(r"(?<![^\W_])(?:UD-)?(?:[IT]?Q\d|BF16|FP?16|FP?32|MXFP4)\w*", re.I)


@dataclass(frozen=True)
class Request:
    repo: str
    variant: str | None
    """Which GGUF: a quantisation such as Q4_K_M, or a file's name."""
    weights: bool
    """False if only the tokenizer is wanted."""

    @property
    def name(self) -> str:
        return f"{self.repo}:{self.variant}" if self.variant else self.repo

    def needed_files(self, snapshot: Snapshot) -> Iterator[str]:
        """Each must be on disk before the next is asked for, as an index names its shards."""
        if name := self.gguf_among(snapshot.files):
            yield from shard_names(name) if self.weights else [name]
            return
        yield from settings_files(snapshot.files)
        if not self.weights:
            return
        refuse_quantised(snapshot.folder)
        if WEIGHTS in snapshot.files:
            yield WEIGHTS
        else:
            yield INDEX
            yield from sorted(set(read_index(snapshot.folder / INDEX).values()))

    def path_in(self, snapshot: Snapshot) -> Path:
        """The GGUF file, or the SafeTensors folder."""
        return snapshot.folder / (self.gguf_among(snapshot.files) or "")

    def gguf_among(self, files: list[str]) -> str | None:
        """The first shard of the GGUF to use, or None for the SafeTensors model."""
        has_weights = WEIGHTS in files or INDEX in files
        if self.variant is None and (has_weights or (not self.weights and has_tokenizer(files))):
            return None
        models = first_shards(files)
        if not models:
            mark = WEIGHTS if self.weights else DEFINITION_FILES[0]
            raise SourceError(
                f"{self.repo} has no GGUF files; name it without :{self.variant}, or name a "
                "repository of GGUF files."
                if self.variant
                else f"{self.repo} has neither {mark} nor a GGUF file, so it cannot be used."
            )
        matches = models if self.variant is None else _matching(self.variant, models)
        if len(matches) == 1:
            return matches[0]
        problem = "several GGUF files" if matches else "no GGUF file"
        raise SourceError(
            f"{self.repo} has {problem}{f' for {quoted(self.variant)}' if self.variant else ''}; "
            f"name it as {self.repo}:CHOICE, with one of: {', '.join(_choices(matches or models))}."
        )


def has_tokenizer(files: list[str]) -> bool:
    """The older kinds of file yield to a GGUF beside them, which also has the chat template."""
    usable = DEFINITION_FILES[:1] if first_shards(files) else DEFINITION_FILES
    return any(name in files for name in usable)


def settings_files(files: list[str]) -> list[str]:
    """Those that a SafeTensors model needs beside its weights: settings and the tokenizer."""
    small = [name for name in files if any(fnmatchcase(name, each) for each in SMALL_FILES)]
    return small + [name for name in DEFINITION_FILES if name in files][:1]


def requests_for(repo: str, files: list[str]) -> list[Request]:
    """One for each model among a repository's files."""
    has_weights = WEIGHTS in files or INDEX in files
    variants = [*([None] if has_weights else []), *_choices(first_shards(files))]
    return [Request(repo, variant, weights=True) for variant in variants]


def _matching(variant: str, models: list[str]) -> list[str]:
    """By quantisation, else by whole words of the name: Q4_K is not Q4_K_M, nor F16 BF16."""
    words = re.compile(rf"(?<![^\W_]){re.escape(shard_names(variant)[0])}(?!\w)", re.I)
    exact = [name for name in models if variant.upper() in (name.upper(), _quantisation(name))]
    return exact or [name for name in models if words.search(name)]


def _quantisation(name: str) -> str:
    return str(["", *_QUANTISATION.findall(name)][-1]).upper()


def _choices(models: list[str]) -> list[str]:
    """The shortest variant that names each model."""
    labels = {name: _quantisation(name) for name in models}
    uses = Counter(labels.values())
    return [label if label and uses[label] == 1 else name for name, label in labels.items()]
