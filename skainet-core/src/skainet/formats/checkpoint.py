"""What every format gives: settings, mapped tensors and a description of the tokenizer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from skainet.tensors import PackedTensor


@dataclass(frozen=True)
class Checkpoint:
    """A model's files, opened but not read. Mappings close when their last tensor is dropped."""

    path: Path
    format: Literal["gguf", "safetensors", "llama2c"]
    dialect: Literal["gguf", "hf"]
    """Whose keys, tensor names and conventions it has. llama2.c files are given GGUF's."""
    architecture: str
    """GGUF's `general.architecture`, or the `model_type` of config.json."""
    config: Mapping[str, Any]
    """GGUF's metadata under its full keys, or config.json, as the file has them."""
    tensors: Mapping[str, PackedTensor]
    """By the file's names, with row-major shapes: a matrix is (outputs, inputs)."""
    tokenizer: Callable[[], Any]
    """Reads the description of the tokenizer, which can be large."""
    side_files: Mapping[str, Any] = field(default_factory=dict)
    """Small JSON files beside config.json, parsed, by relative path: generation_config.json, and
    modules.json, sentence_bert_config.json and 1_Pooling/config.json of sentence-transformers."""
