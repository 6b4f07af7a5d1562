"""What every format gives: settings, mapped tensors and a description of the tokenizer."""

import mmap
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from skainet.formats.extents import TensorFile
from skainet.formats.files import release
from skainet.formats.hub.cache import repository_of
from skainet.formats.vocabulary import Vocabulary
from skainet.tensors import PackedTensor


@dataclass(frozen=True)
class Checkpoint:
    """A model's files, opened but not read.

    There is nothing to close: a file is unmapped when the checkpoint and its tensors are dropped.
    """

    path: Path
    format: Literal["gguf", "safetensors", "llama2c"]
    dialect: Literal["gguf", "hf"]
    """Whose keys, tensor names and conventions it has. llama2.c files are given GGUF's."""
    architecture: str
    """GGUF's `general.architecture`, or the `model_type` of config.json."""
    config: Mapping[str, Any]
    """GGUF's metadata under its full keys, or config.json, as the file has them.

    GGUF's is a view of the mapped file, so keep its values rather than the mapping itself.
    """
    tensors: Mapping[str, PackedTensor]
    """By the file's names, with row-major shapes: a matrix is (outputs, inputs)."""
    read_vocabulary: Callable[[], Vocabulary]
    """Reads the description of the tokenizer, which can be large."""
    side_files: Mapping[str, Any] = field(default_factory=dict)
    """Small JSON files beside config.json, parsed, by relative path: generation_config.json, and
    those of sentence-transformers, such as modules.json and 1_Pooling/config.json."""
    files: Sequence[TensorFile] = field(default=(), repr=False)
    """The files that hold the tensors."""

    @property
    def mappings(self) -> dict[Path, mmap.mmap]:
        return {file.path: file.mapping for file in self.files}

    @property
    def name(self) -> str:
        """What a user calls the model: its file's or folder's name, or a cached folder's hub id."""
        return repository_of(self.path) or Path(os.path.normpath(self.path)).name

    def release_pages(self) -> None:
        """Drops what has been read from resident memory, for use once tensors have been copied."""
        for mapping in self.mappings.values():
            release(mapping, len(mapping))
