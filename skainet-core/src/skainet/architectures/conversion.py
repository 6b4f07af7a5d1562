"""Any checkpoint as the contents of a GGUF: what its forward pass takes, in GGUF's conventions."""

from dataclasses import replace
from typing import Any

import numpy as np

from skainet.architectures.family import Family
from skainet.architectures.loading import REQUIRED_TENSORS, build
from skainet.architectures.weights import Experts, quantized, target_encoding
from skainet.errors import UnsupportedModelError
from skainet.formats.checkpoint import Checkpoint
from skainet.tensors import F32, Bytes, Encoding, PackedTensor

_SILENT_IF_LOST = ("output.weight", "rope_freqs.weight")


def to_gguf(
    checkpoint: Checkpoint, quantize: str | None = None
) -> tuple[str, dict[str, Any], dict[str, PackedTensor]]:
    """The architecture, its metadata under full keys (no vocabulary), and its tensors by name.

    No tensor is read here. A tensor keeps its data once it has been used, so a writer that drops
    each one after writing it holds one at a time.
    """
    encoding = target_encoding(quantize)
    model, _ = build(checkpoint, None, long=False)
    if obstacle := model.gguf_obstacle():
        raise UnsupportedModelError(
            f"{checkpoint.path} cannot be converted, as GGUF has no place for {obstacle}; "
            "load it as it is."
        )
    if checkpoint.dialect == "hf":
        tensors = {name: _converted(model, name, encoding) for name in model.weights.taken}
    else:
        tensors = {
            name: quantized(tensor, encoding) if name in model.weights.matrices else tensor
            for name, tensor in checkpoint.tensors.items()
        }
    metadata = {
        f"{model.name}.{key}": value
        for key, value in model.settings.value.items()
        if not isinstance(value, PackedTensor)
    }
    if required := [name for name in _SILENT_IF_LOST if name in tensors]:
        metadata[f"{model.name}.{REQUIRED_TENSORS}"] = required
    if types := tensors.get("token_types.weight"):
        metadata["tokenizer.ggml.token_type_count"] = types.n_rows
    return model.name, metadata, {name: replace(t, name=name) for name, t in tensors.items()}


def _converted(model: Family, name: str, encoding: Encoding | None) -> PackedTensor:
    source = model.weights.taken[name]
    if isinstance(source, tuple):
        return _stacked(source, quantized(source[0], encoding).encoding)
    target = quantized(source, encoding).encoding if name in model.weights.matrices else F32
    return model.in_gguf_order(name, source).encoded(target)


def _stacked(experts: Experts, encoding: Encoding) -> PackedTensor:
    def read() -> Bytes:
        return np.concatenate([expert.encoded(encoding).data for expert in experts])

    shape = (len(experts), *experts[0].shape)
    return PackedTensor(experts[0].name, shape, encoding, read, "stacked")
