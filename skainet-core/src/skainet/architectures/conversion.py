"""Converts a checkpoint to a GGUF's metadata and tensors: those that its forward pass uses."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from skainet.architectures.family import Family, GGUFLayout
from skainet.architectures.heads.head import Head
from skainet.architectures.heads.registry import is_head_alone
from skainet.architectures.hparams import head_size
from skainet.architectures.loading import REQUIRED_TENSORS, build, build_head
from skainet.architectures.network import Network
from skainet.architectures.weights import Experts, Recode, split_name
from skainet.errors import UnsupportedModelError
from skainet.formats.checkpoint import Checkpoint
from skainet.tensors import F32, Bytes, Ints, PackedTensor

# Optional tensors without which a model would load, and give wrong results.
_SILENT_IF_LOST = ("output.weight", "rope_freqs.weight")
_ROTATED = ("attn_q.", "attn_k.")


def to_gguf(
    checkpoint: Checkpoint, recode: Recode | None = None, *, with_head: bool = False
) -> tuple[str, dict[str, Any], dict[str, PackedTensor]]:
    """The architecture, its metadata under full keys (no vocabulary), and its tensors by name.

    Only tensors that become metadata are read here. A tensor keeps its data once it has been used,
    so a writer that drops each one after writing it holds one at a time. `with_head`, the
    prediction head that the checkpoint holds beside its model is converted too.
    """
    family: Family | Head
    if is_head_alone(checkpoint):
        head = build_head(checkpoint, None)
        family, net = head.kind, head.net
    else:
        family, net, _ = build(checkpoint, None)
        if with_head:
            _append_head(net, build_head(checkpoint, None).net)
    if family.gguf.unexportable and (feature := family.gguf.unexportable(net)):
        raise UnsupportedModelError(
            f"{checkpoint.path} cannot be converted, as GGUF has no place for {feature}; "
            "load it as it is."
        )
    if checkpoint.dialect == "hf":
        tensors = {name: _converted(net, family.gguf, name) for name in net.weights.taken}
        for name in tensors.keys() & family.gguf.tensors_as_keys:
            values = tensors.pop(name).decode()
            net.config.value.update({name: values.ravel(), f"{name}.shape": values.shape})
    else:
        tensors = dict(checkpoint.tensors)
    if recode:
        tensors |= {
            name: recode(name, t) for name, t in tensors.items() if name in net.weights.matrices
        }
    architecture = family.name
    if checkpoint.dialect == "hf" and family.gguf.architecture:
        architecture = family.gguf.architecture(net)
    metadata = {
        f"{architecture}.{key}": value
        for key, value in net.config.value.items()
        if not isinstance(value, PackedTensor)
    }
    if required := [name for name in _SILENT_IF_LOST if name in tensors]:
        metadata[f"{architecture}.{REQUIRED_TENSORS}"] = required
    if types := tensors.get("token_types.weight"):
        metadata["tokenizer.ggml.token_type_count"] = types.n_rows
    return architecture, metadata, {name: replace(t, name=name) for name, t in tensors.items()}


def _append_head(net: Network, head: Network) -> None:
    """Add a head's tensors to its model's. Its settings are the model's, with one more layer."""
    net.config = replace(net.config, value={**net.config.value, **head.config.value})
    net.weights.taken |= head.weights.taken
    net.weights.matrices |= head.weights.matrices


def column_orders(checkpoint: Checkpoint) -> Callable[[str], Ints | None]:
    """For a matrix that GGUF reorders, the source's column in each place. Others give None."""
    family, net, _ = build(checkpoint, None)
    reorder = family.gguf.reorder if checkpoint.dialect == "hf" else None

    def order(name: str) -> Ints | None:
        matrix = net.weights.taken[name]
        if not reorder or isinstance(matrix, tuple):
            return None
        places = np.arange(matrix.shape[-1], dtype=np.float32)
        numbered = PackedTensor(
            name, matrix.shape, F32, lambda: np.tile(places.view(np.uint8), matrix.n_rows)
        )
        moved = reorder(net, name, numbered)
        columns = moved.rows(0, 1).decode()[0] if moved is not numbered else places
        return None if np.array_equal(columns, places) else columns.astype(np.int32)

    return order


def _converted(net: Network, layout: GGUFLayout, name: str) -> PackedTensor:
    """A tensor that the model took, as GGUF stores it. Only matrices keep their encoding."""
    source = net.weights.taken[name]
    if isinstance(source, tuple):
        return _stacked(source)
    target = source.encoding if name in net.weights.matrices else F32
    return in_gguf_order(net, layout, name, source).encoded(target)


def in_gguf_order(
    net: Network, layout: GGUFLayout, name: str, tensor: PackedTensor
) -> PackedTensor:
    """A tensor of transformers, given with its GGUF name, with its rows and columns as in GGUF."""
    if layout.rope_pairing == "neighbours" and split_name(name)[1].startswith(_ROTATED):
        sizes = (net.config[key].count() for key in ("embedding_length", "attention.head_count"))
        tensor = _pair_neighbours(tensor, head_size(net.config["attention.key_length"], *sizes))
    return layout.reorder(net, name, tensor) if layout.reorder else tensor


def _pair_neighbours(tensor: PackedTensor, head_dim: int) -> PackedTensor:
    """Interleave the two halves of each head's rows, so that RoPE's pairs are adjacent."""
    halves = (tensor.shape[0] // head_dim, 2, head_dim // 2, -1)

    def read() -> Bytes:
        return np.ascontiguousarray(replace(tensor).data.reshape(halves).swapaxes(1, 2))

    return replace(tensor, read=read, adapter="RoPE's pairs")


def _stacked(experts: Experts) -> PackedTensor:
    """One tensor of all the experts' matrices."""
    first = experts[0]

    def read() -> Bytes:
        return np.concatenate([expert.encoded(first.encoding).data for expert in experts])

    return PackedTensor(first.name, (len(experts), *first.shape), first.encoding, read, "stacked")
