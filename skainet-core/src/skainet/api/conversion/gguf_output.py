"""Writes one GGUF of a conversion, after checking that it may replace what is there."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path

import gguf

from skainet.api.progress import stage_bar
from skainet.errors import ArgumentError, SkainetError
from skainet.formats import Checkpoint
from skainet.formats.gguf.writing import typed, write_gguf
from skainet.formats.watch import Check, Watch
from skainet.tensors import PackedTensor
from skainet.tensors.packed import commonest_encoding

# Keys that tell how the source's own files are laid out.
_LAYOUT_KEYS = ("split.", "general.alignment")


def path_beside(model: Path, kind: str) -> Path:
    """Where a converted model's companion goes, such as its "mmproj", so that it is found."""
    name = model.name if model.suffix.lower() == ".gguf" else f"{model.name}.gguf"
    return model.with_name(f"{kind}-{name}")


def check_replaceable(
    path: Path, source: Checkpoint, overwrite: bool, is_conversion: Callable[[Path], bool]
) -> None:
    """Refuse a destination that would overwrite a model, a folder or a file like config.json."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    if not (path.is_file() and path.suffix.lower() == ".gguf"):
        raise ArgumentError(
            f"{path} exists and is not a .gguf file, so it will not be replaced; name a new file."
        )
    if any(map(path.samefile, source.mappings)):
        raise ArgumentError(f"{path} is the source of the conversion; write to another file.")
    with contextlib.suppress(SkainetError), Watch().reading():  # not the source's watch
        if overwrite or is_conversion(path):
            return
    raise ArgumentError(
        f"{path} exists and was not converted from this model; name a new file, or replace it "
        "with --force (overwrite=True)."
    )


def kept_metadata(source: Checkpoint) -> dict[str, gguf.GGUFValue]:
    """The keys of a GGUF that hold for a copy of it."""
    values = typed(source.config)
    return {key: values[key] for key in values if not key.startswith(_LAYOUT_KEYS)}


def encoding_keys(
    tensors: Mapping[str, PackedTensor], mixture: str | None = None
) -> dict[str, int]:
    """GGUF's file type: that of a mixture, or else of the encoding of most of the values."""
    name = mixture or commonest_encoding(tensors.values()).name
    types = gguf.LlamaFileType.__members__
    file_type = types.get(f"MOSTLY_{name}") or types.get(f"MOSTLY_{name}_M", types["ALL_F32"])
    return {
        "general.file_type": int(file_type),
        "general.quantization_version": gguf.GGML_QUANT_VERSION,
    }


def write(
    path: Path,
    metadata: Mapping[str, gguf.GGUFValue],
    tensors: dict[str, PackedTensor],
    source: Checkpoint,
    check_source: Check,
) -> None:
    """Write a GGUF, holding one of the source's tensors in memory at a time."""
    with stage_bar("Converting", sum(tensor.nbytes for tensor in tensors.values()), "B") as advance:

        def on_written(n_bytes: int) -> None:
            check_source()
            source.release_pages()
            advance(n_bytes)

        write_gguf(path, metadata, tensors, on_written)
