"""SafeTensors models as transformers saves them: config.json beside one file or several shards.

A file is a 64-bit length, a JSON header of that length, and the tensors' bytes.
"""

import re
from pathlib import Path
from typing import Any

from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats import vocabulary
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.extents import Extent, TensorFile, joined, map_tensors
from skainet.formats.files import (
    MAX_JSON_BYTES,
    checked_name,
    damaged,
    map_file,
    names_in,
    parse_json,
    quoted,
    read_json,
    release,
    truncated,
)
from skainet.tensors import Encoding, encoding_named

SUFFIX = ".safetensors"
CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
PROMPTS_FILE = "config_sentence_transformers.json"
STAGE_FOLDERS = "[0-9]*_*"
"""Where sentence-transformers keeps each stage after the transformer, such as 2_Dense."""
STAGE_WEIGHTS = f"{STAGE_FOLDERS}/{WEIGHTS}"
SIDE_FILES: dict[str, type[dict[str, Any] | list[Any]]] = {
    "generation_config.json": dict,
    **dict.fromkeys(PROCESSOR_FILES, dict),
    "modules.json": list,
    "sentence_bert_config.json": dict,
    PROMPTS_FILE: dict,
    f"{STAGE_FOLDERS}/{CONFIG}": dict,
}
MAX_AXES = 8

_SHARD_NAME = re.compile(r"-\d+-of-(?!0*1\.)\d+\.")  # but 00001-of-00001 is a whole model
_FLOAT_TYPES = ("F32", "F16", "BF16")
_INTEGER_BYTES = {"BOOL": 1} | {f"{sign}{8 * n}": n for sign in "IU" for n in (1, 2, 4, 8)}


def open_safetensors(path: Path) -> Checkpoint:
    """Opens a model's folder, or a .safetensors file with the folder around it."""
    folder = path if path.is_dir() else path.parent
    refuse_quantised(folder)
    files = _open_weights(folder, None if path.is_dir() else path.name)
    return _checkpoint(folder, files + _open_stages(folder))


def preview_safetensors(folder: Path) -> Checkpoint:
    """The model in a folder that has only its settings and tokenizer so far. It has no tensors."""
    refuse_quantised(folder)
    return _checkpoint(folder, [])


def _checkpoint(folder: Path, files: list[TensorFile]) -> Checkpoint:
    config = _read_config(folder)
    return Checkpoint(
        folder,
        format="safetensors",
        dialect="hf",
        architecture=config["model_type"],
        config=config,
        tensors=joined(files),
        read_vocabulary=lambda: vocabulary.from_folder(folder),
        side_files=_read_side_files(folder),
        files=files,
    )


def _read_side_files(folder: Path) -> dict[str, Any]:
    files = {
        path.relative_to(folder).as_posix(): read_json(path, kind)
        for pattern, kind in SIDE_FILES.items()
        for path in folder.glob(pattern)
        if path.exists()
    }
    # It has an embedder's or a reranker's length limit, but can be large, so others go without.
    may_pool = "modules.json" in files or "generation_config.json" not in files
    if may_pool and (path := folder / "tokenizer_config.json").exists():
        files[path.name] = read_json(path)
    return files


def _open_stages(folder: Path) -> list[TensorFile]:
    """The weights of sentence-transformers' stages. Their names start with their folder's."""
    paths = sorted(folder.glob(STAGE_WEIGHTS)) if (folder / "modules.json").exists() else []
    return [open_tensor_file(path, f"{path.parent.name}/") for path in paths]


def read_index(path: Path) -> dict[str, str]:
    """The name of the shard that holds each tensor. Shards lie beside their index."""
    shard_of = read_json(path).get("weight_map")
    if not isinstance(shard_of, dict) or not shard_of:
        raise damaged(path, "its weight_map is missing or lists no tensors")
    for tensor, shard in shard_of.items():
        checked_name(path, tensor, "a tensor's name")
        checked_name(path, shard, f"the shard of {tensor}")
    for shard in set(shard_of.values()):
        if Path(shard).name != shard or shard == "..":
            raise damaged(path, f"its shard {quoted(shard)} is not a file in the same folder")
    return shard_of


def refuse_quantised(folder: Path) -> None:
    """config.json tells of GPTQ, AWQ, FP8, MLX and their like before any weight is needed."""
    match read_json(folder / CONFIG) if (folder / CONFIG).exists() else None:
        case {"quantization_config": {"quant_method": "mxfp4"}}:
            return
        case {"quantization_config": {"quant_method": name}}:
            method = f"the method {quoted(name)}"
        case {"quantization": {"bits": _}}:
            method = "MLX"
        case {"quantization_config": scheme} if scheme:
            method = "another tool"
        case _:
            return
    raise UnsupportedModelError(
        f"{folder} was quantised by {method}, whose weights cannot be read; "
        "use the model's original weights, or a GGUF of it."
    )


def _read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    if not path.exists():
        if (folder / ADAPTER_CONFIG).exists():
            raise UnsupportedModelError(
                f"{folder} is a LoRA adapter, not a model; merge it into its base model with "
                "`skainet convert BASE OUT.gguf --adapter`."
            )
        raise ModelFileError(f"{path} is missing; SafeTensors weights cannot be used without it.")
    config: dict[str, Any] = read_json(path)
    if "model_type" not in config:
        raise ModelFileError(f"{path} lacks the key model_type, which names the architecture.")
    checked_name(path, config["model_type"], "model_type")
    return config


def _open_weights(folder: Path, chosen: str | None) -> list[TensorFile]:
    """The chosen file, or all shards if it is one. As in transformers, a whole file comes first."""
    name = chosen or WEIGHTS
    exists = (folder / name).exists()
    if (folder / INDEX).exists() and not (name == WEIGHTS and exists):
        shard_of = read_index(folder / INDEX)
        if chosen is None or chosen in shard_of.values():
            return _open_shards(folder, shard_of)
    if not exists:
        others = [each for each in names_in(folder) if each.lower().endswith(SUFFIX)]
        if len(others) != 1:
            raise ModelFileError(f"{folder} is missing {WEIGHTS}, or {INDEX} to list its shards.")
        name = others[0]
    if _SHARD_NAME.search(name):
        raise ModelFileError(f"{folder / name} is a shard, but {INDEX} is missing or omits it.")
    return [open_tensor_file(folder / name)]


def _open_shards(folder: Path, shard_of: dict[str, str]) -> list[TensorFile]:
    shards = {}
    for name in sorted(set(shard_of.values())):
        if not (folder / name).exists():
            raise ModelFileError(f"The shard {folder / name} is missing, though {INDEX} lists it.")
        shards[name] = open_tensor_file(folder / name)
    for tensor, name in shard_of.items():
        if tensor not in shards[name].tensors:
            raise damaged(folder / name, f"it is missing the tensor {tensor}, which {INDEX} lists")
    return list(shards.values())


def open_tensor_file(path: Path, prefix: str = "") -> TensorFile:
    """Map one .safetensors file. `prefix` is put before its tensors' names."""
    mapping = map_file(path)
    if mapping[8:9] not in (b"{", b""):
        raise ModelFileError(f"{path} is not a SafeTensors model: it has no JSON header.")
    data_start = 8 + int.from_bytes(mapping[:8], "little")
    if data_start > len(mapping):
        raise truncated(path, "the header", data_start, len(mapping))
    if data_start > MAX_JSON_BYTES:
        raise damaged(path, f"its header passes the limit of {MAX_JSON_BYTES >> 20} MB")
    header = parse_json(path, mapping[8:data_start], "its header")
    release(mapping, data_start)
    header.pop("__metadata__", None)
    extents = [_extent(path, prefix + name, entry, data_start) for name, entry in header.items()]
    return map_tensors(path, mapping, extents, data_start)


def _extent(path: Path, name: str, entry: Any, data_start: int) -> Extent:
    checked_name(path, name, "a tensor's name")
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [begin, end]}:
            is_valid = len(shape) <= MAX_AXES and all(map(_is_size, (*shape, begin, end)))
        case _:
            is_valid = False
    if not is_valid:
        raise damaged(path, f"the tensor {name} has no valid dtype, shape and data_offsets")
    extent = Extent(name, tuple(shape) or (1,), _encoding(path, name, dtype), data_start + begin)
    if extent.end != data_start + end:
        raise damaged(
            path,
            f"the offsets of the tensor {name} span {end - begin:,} bytes, but {dtype} values of "
            f"the shape {shape} take {extent.end - extent.start:,}",
        )
    return extent


def _is_size(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def _encoding(path: Path, name: str, dtype: str) -> Encoding:
    if dtype in _FLOAT_TYPES:
        return encoding_named(dtype)
    if dtype in _INTEGER_BYTES:  # for position ids and masks, which are stored but never used
        return Encoding(dtype, 1, _INTEGER_BYTES[dtype])
    raise UnsupportedModelError(
        f"{path} stores {name} in the unknown or unsupported tensor type {quoted(dtype)}; "
        "weights must be F32, F16 or BF16."
    )
