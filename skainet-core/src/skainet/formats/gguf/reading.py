"""GGUF models, whole or split into NAME-00001-of-00003.gguf and so on."""

import mmap
from collections.abc import Mapping, Sequence
from pathlib import Path

import gguf

from skainet.errors import ArgumentError, ModelFileError, UnsupportedModelError
from skainet.formats import vocabulary
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.extents import Extent, TensorFile, aligned, joined, map_tensors
from skainet.formats.files import checked_name, damaged, quoted
from skainet.formats.gguf.header import Header, Metadata, TensorEntry, parse_header, read_header
from skainet.formats.gguf.names import shard_names
from skainet.formats.gguf.repairs import repaired
from skainet.tensors import Encoding, PackedTensor, encoding_named
from skainet.tensors.encodings import type_name

_COMPANION_TYPES = {
    "adapter": "a LoRA adapter",
    "imatrix": "an importance matrix",
    "mmproj": "a vision or audio tower",
}
_ALIGNMENT = "general.alignment"


def open_gguf(path: Path, companion: str | None = None) -> Checkpoint:
    """Open a model, or also a file of the `general.type` that `companion` names."""
    shards = _read_headers(path)
    first, metadata = shards[0], shards[0].metadata
    if str(metadata.get("general.type")) != companion:
        _refuse_companion(path, metadata)
    # gguf's writer states the alignment of all shards in the first alone.
    alignment = _integer(first, _ALIGNMENT, gguf.GGUF_DEFAULT_ALIGNMENT)
    files = [_map_tensors(shard, alignment) for shard in shards]
    tensors = joined(files)
    expected = _integer(first, "split.tensors.count", len(tensors))
    if len(shards) > 1 and expected != len(tensors):
        raise damaged(first.path, f"its shards hold {len(tensors)} tensors, not {expected}")
    return _checkpoint(first.path, metadata, tensors, files)


def preview_gguf(path: Path, start: bytes) -> Checkpoint:
    """The model whose file begins with these bytes, which hold its header. Tensors have no data."""
    mapping = mmap.mmap(-1, len(start))
    mapping.write(start)
    metadata, entries, _ = parse_header(path, mapping)
    _refuse_companion(path, metadata)
    tensors = {entry.name: _extent(path, entry, len(start)).view(mapping) for entry in entries}
    return _checkpoint(path, metadata, tensors)


def _checkpoint(
    path: Path,
    metadata: Metadata,
    tensors: Mapping[str, PackedTensor],
    files: Sequence[TensorFile] = (),
) -> Checkpoint:
    if "general.architecture" not in metadata:
        raise damaged(path, "the key general.architecture is missing")
    return Checkpoint(
        path,
        format="gguf",
        dialect="gguf",
        architecture=checked_name(path, metadata["general.architecture"], "general.architecture"),
        config=metadata,
        tensors=tensors,
        read_vocabulary=lambda: vocabulary.from_gguf(repaired(metadata)),
        files=files,
    )


def read_gguf_vocabulary(path: Path) -> vocabulary.Vocabulary:
    """Needs only the header of the first shard, whatever the tensors are."""
    first = path.with_name(shard_names(path.name)[0])
    return vocabulary.from_gguf(repaired(read_header(first).metadata))


def read_gguf_tensors(path: Path) -> Mapping[str, PackedTensor]:
    """The tensors of one file, whether or not it is a model."""
    return joined([_map_tensors(read_header(path), gguf.GGUF_DEFAULT_ALIGNMENT)])


def _refuse_companion(path: Path, metadata: Metadata) -> None:
    if what := _COMPANION_TYPES.get(str(metadata.get("general.type"))):
        raise UnsupportedModelError(f"{path} is {what}, not a model; name the model's own file.")


def _read_headers(path: Path) -> list[Header]:
    """Of every shard in order, given any one."""
    given = read_header(path)
    n_shards = _integer(given, "split.count", 1)
    if n_shards <= 1:
        return [given]
    shards = [given if each == path else read_header(each) for each in _shard_paths(path, n_shards)]
    for index, shard in enumerate(shards):
        if (number := _integer(shard, "split.no", 0)) != index:
            raise damaged(shard.path, f"it holds shard {number + 1}, not shard {index + 1}")
    return shards


def _map_tensors(header: Header, usual_alignment: int) -> TensorFile:
    path, alignment = header.path, _integer(header, _ALIGNMENT, usual_alignment)
    if alignment.bit_count() != 1:
        raise damaged(path, f"{_ALIGNMENT} is {alignment}, which is not a power of two")
    extents = [_extent(path, entry, aligned(header.end, alignment)) for entry in header.tensors]
    return map_tensors(path, header.mapping, extents, header.end, alignment)


def _integer(header: Header, key: str, default: int) -> int:
    value = header.metadata.get(key, default)
    if type(value) is not int or value < 0:
        raise damaged(header.path, f"{key} is {quoted(value)}, which is not a count")
    return value


def _extent(path: Path, entry: TensorEntry, data_start: int) -> Extent:
    encoding = _encoding(path, entry)
    if 0 in entry.shape or entry.shape[-1] % encoding.block_size:
        raise damaged(
            path, f"the tensor {entry.name} has the shape {entry.shape}, impossible for {encoding}"
        )
    return Extent(entry.name, entry.shape, encoding, data_start + entry.offset)


def _encoding(path: Path, entry: TensorEntry) -> Encoding:
    name = type_name(entry.ggml_type)
    if name in ("I32", "I64") and len(entry.shape) == 1:  # a list of token ids
        return Encoding(name, 1, int(name[1:]) // 8, entry.ggml_type)
    try:
        return encoding_named(name)
    except ArgumentError:
        raise UnsupportedModelError(
            f"{path} stores {entry.name} in the unknown or unsupported tensor type {name}; "
            "use another quantisation of the model, such as Q4_K_M or Q8_0."
        ) from None


def _shard_paths(path: Path, n_shards: int) -> list[Path]:
    paths = [path.with_name(name) for name in shard_names(path.name)]
    if len(paths) != n_shards or path not in paths:
        raise ModelFileError(
            f"{path} is one of {n_shards} shards, and the others can be found only if all are "
            f"named like NAME-00001-of-{n_shards:05}.gguf."
        )
    for shard in paths:
        if not shard.exists():
            raise ModelFileError(f"The shard {shard} is missing; all {n_shards} are needed.")
    return paths
