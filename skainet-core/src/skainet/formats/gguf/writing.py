"""Writing a GGUF file: the header through gguf's writer, then one tensor at a time."""

import struct
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import gguf
import numpy as np
from gguf import GGUFValue
from gguf import GGUFValueType as Type

from skainet.formats.extents import aligned
from skainet.formats.gguf.header import Metadata
from skainet.tensors import PackedTensor


def typed(metadata: Mapping[str, Any]) -> dict[str, GGUFValue]:
    """Values with their types: those of their file, or else those that llama.cpp insists on."""
    values = {}
    for key, given in metadata.items():
        value = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
        is_array = isinstance(value, list | tuple | bytes)
        if value is None or (is_array and not value and key != gguf.Keys.Tokenizer.MERGES):
            continue
        kind = metadata.item_type(key) if isinstance(metadata, Metadata) else _item_type(value)
        values[key] = GGUFValue(value, Type.ARRAY, kind) if is_array else GGUFValue(value, kind)
    return values


def _item_type(value: Any) -> Type:
    if isinstance(value, bytes):
        return Type.UINT8
    if isinstance(value, list | tuple):
        return Type.get_type(value[0]) if value else Type.STRING
    return Type.UINT32 if type(value) is int and value >= 0 else Type.get_type(value)


def write_gguf(
    path: Path,
    metadata: Mapping[str, GGUFValue],
    tensors: dict[str, PackedTensor],
    on_written: Callable[[int], None],
) -> None:
    """Empties `tensors`, as each keeps its data once read. `on_written` gets each one's size."""
    _write_header(path, metadata, tensors)
    with path.open("ab") as file:
        for name in list(tensors):
            tensor = tensors.pop(name)
            file.write(_padding(file.tell()))
            file.write(np.ascontiguousarray(tensor.data).data)
            on_written(tensor.nbytes)
        file.write(_padding(file.tell()))


def header_bytes(
    scratch: Path, metadata: Mapping[str, GGUFValue], tensors: Mapping[str, PackedTensor]
) -> int:
    """The size of a header, which is the same in any encodings. It overwrites `scratch`."""
    _write_header(scratch, metadata, tensors)
    return aligned(scratch.stat().st_size, gguf.GGUF_DEFAULT_ALIGNMENT)


class _Writer(gguf.GGUFWriter):
    """Packs an array in one go, as a vocabulary takes gguf seconds. It may be empty, as the format
    allows: a BPE without merges still needs the key."""

    def _pack_val(
        self, val: Any, vtype: Type, add_vtype: bool, sub_type: Type | None = None
    ) -> bytes:
        if vtype != Type.ARRAY or sub_type is None:
            return super()._pack_val(val, vtype, add_vtype, sub_type)
        start = struct.pack("<IIQ", vtype, sub_type, len(val))
        if sub_type != Type.STRING:
            return start + struct.pack(f"<{len(val)}{self._simple_value_packing[sub_type]}", *val)
        texts = (item.encode() if isinstance(item, str) else item for item in val)
        return start + b"".join(len(text).to_bytes(8, "little") + text for text in texts)


def _write_header(
    path: Path, metadata: Mapping[str, GGUFValue], tensors: Mapping[str, PackedTensor]
) -> None:
    with closing(_Writer(path, metadata["general.architecture"].value)) as writer:
        for key, entry in metadata.items():
            if key != "general.architecture":
                writer.add_key_value(key, entry.value, entry.type, entry.sub_type)
        for name, tensor in tensors.items():
            # gguf has no name for some encodings, but writes any number.
            kind = cast(gguf.GGMLQuantizationType, tensor.encoding.ggml_type)
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), tensor.nbytes, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()


def _padding(position: int) -> bytes:
    return bytes(aligned(position, gguf.GGUF_DEFAULT_ALIGNMENT) - position)
