"""`convert`: writes any model as one GGUF file."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from skainet.api.defaults import (
    GGUF_SAMPLING_KEYS,
    GGUF_SUPPRESS_KEY,
    default_sampling,
    suppressed_tokens,
)
from skainet.architectures import open_supported, to_gguf
from skainet.architectures.conversion import is_conversion
from skainet.architectures.weights import target_encoding
from skainet.engine.options import SamplingOptions
from skainet.errors import ArgumentError, SkainetError
from skainet.formats import Checkpoint, Source, open_checkpoint
from skainet.formats.atomic import atomically
from skainet.formats.gguf_writing import typed, write_gguf
from skainet.formats.holes import refuse_holes
from skainet.formats.sources import local_path
from skainet.formats.watch import Check, Watch
from skainet.tensors import PackedTensor
from skainet.tensors.packed import commonest_encoding
from skainet.text.export import exported

# Keys that tell how the source's own files are laid out.
_LAYOUT_KEYS = ("split.", "general.alignment")


def convert(
    source: Source,
    out: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write any source that `load` takes as one GGUF file, and return that file's path.

    `quantize` is the encoding of the matrices: F32, F16, BF16, Q8_0, Q5_1, Q5_0, Q4_1 or Q4_0. By
    default they keep their own. `out` appears whole or not at all. It replaces an earlier
    conversion of the same weights, another GGUF only with `overwrite`, and never any other file.
    """
    target_encoding(quantize)  # a bad argument should not wait for a download
    path = local_path(out)
    with atomically(path) as draft, Watch().reading() as check_source:
        checkpoint = open_supported(source)
        _check_replaceable(path, checkpoint, overwrite)
        architecture, settings, tensors = to_gguf(checkpoint, quantize)
        refuse_holes(checkpoint, tensors.values())
        if checkpoint.format == "gguf":
            kept = typed(checkpoint.config)
            metadata = {key: kept[key] for key in kept if not key.startswith(_LAYOUT_KEYS)}
        else:
            general = {"general.architecture": architecture, **_sampling_keys(checkpoint)}
            metadata = typed(general | settings | exported(checkpoint.read_vocabulary()))
        if quantize or checkpoint.format != "gguf":
            metadata |= typed(_encoding_keys(tensors))
        _write(draft, metadata, tensors, checkpoint, check_source)
        _check_replaceable(path, checkpoint, overwrite)  # it may have appeared meanwhile
    return path


def _check_replaceable(path: Path, source: Checkpoint, overwrite: bool) -> None:
    """Refuse a destination that would overwrite a model, a folder or a file like config.json."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    if not (path.is_file() and path.suffix.lower() == ".gguf"):
        raise ArgumentError(
            f"{path} exists and is not a .gguf file, so it will not be replaced; name a new file."
        )
    if any(map(path.samefile, source.mappings)):
        raise ArgumentError(f"{path} is the source of the conversion; write to another file.")
    if not (overwrite or _holds_conversion(path, source)):
        raise ArgumentError(
            f"{path} exists and was not converted from this model; name a new file, or replace it "
            "with --force (overwrite=True)."
        )


def _holds_conversion(path: Path, source: Checkpoint) -> bool:
    with contextlib.suppress(SkainetError), Watch().reading():  # not the source's watch
        existing = open_checkpoint(path)
        return len(existing.files) == 1 and is_conversion(existing, source)
    return False


def _sampling_keys(checkpoint: Checkpoint) -> dict[str, Any]:
    """The sampling defaults that `load` would take from the source."""
    published = checkpoint.side_files.get("generation_config.json", {})
    defaults, usual = vars(default_sampling(checkpoint, n_vocab=0)), vars(SamplingOptions())
    keys = {
        key: defaults[name]
        for name, key in GGUF_SAMPLING_KEYS.items()
        if name in published or defaults[name] != usual[name]
    }
    suppressed = np.array(suppressed_tokens(checkpoint), np.int32)
    return keys | {GGUF_SUPPRESS_KEY: suppressed} if suppressed.size else keys


def _encoding_keys(tensors: Mapping[str, PackedTensor]) -> dict[str, int]:
    """GGUF's file type for these tensors: that of the encoding of most of their values."""
    usual = commonest_encoding(tensors.values()).name
    file_type = gguf.LlamaFileType.__members__.get(f"MOSTLY_{usual}", gguf.LlamaFileType.ALL_F32)
    return {
        "general.file_type": int(file_type),
        "general.quantization_version": gguf.GGML_QUANT_VERSION,
    }


def _write(
    path: Path,
    metadata: Mapping[str, gguf.GGUFValue],
    tensors: dict[str, PackedTensor],
    source: Checkpoint,
    check_source: Check,
) -> None:
    from tqdm import tqdm

    total = sum(tensor.nbytes for tensor in tensors.values())
    # With disable=None, tqdm draws only on a terminal.
    with tqdm(desc="Converting", total=total, unit="B", unit_scale=True, disable=None) as bar:

        def on_written(n_bytes: int) -> None:
            check_source()
            source.release_pages()
            bar.update(n_bytes)

        write_gguf(path, metadata, tensors, on_written)
