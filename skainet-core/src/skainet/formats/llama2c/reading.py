"""llama2.c's float32 checkpoints, under GGUF's keys and tensor names.

Its RoPE pairs neighbouring values, as GGUF's Llama does, so the weights stay mapped as they are.
"""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats import vocabulary
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.extents import Extent, map_tensors
from skainet.formats.files import damaged, map_file, truncated
from skainet.formats.llama2c.tokenizer import tokenizer_metadata
from skainet.tensors import F32

MAX_LAYERS = 1024
MAX_SIZE = 1 << 21  # of a width, the vocabulary and the context

_MAGIC = b"24ka"
_ORIGINAL_HEADER = struct.Struct("<7i")
_VERSIONED_HEADER = struct.Struct("<4xi7i?219x")

# The order of the weights in each version. A layer's weight stands for that of every layer in turn.
_ORDERS = {
    0: "token_embd attn_norm attn_q attn_k attn_v attn_output ffn_norm ffn_gate ffn_down ffn_up "
    "output_norm rope_tables output",
    1: "attn_norm ffn_norm output_norm token_embd attn_q attn_k attn_v attn_output ffn_gate "
    "ffn_down ffn_up output",
}


@dataclass(frozen=True)
class _Sizes:
    """In the header's order, under llama2.c's names."""

    dim: int
    hidden_dim: int
    n_layers: int
    n_heads: int
    n_kv_heads: int
    vocab_size: int
    seq_len: int


@dataclass(frozen=True)
class _Header:
    version: int
    sizes: _Sizes
    shared_classifier: bool
    end: int


def open_llama2c(path: Path) -> Checkpoint:
    """Map a llama2.c checkpoint, and give it GGUF's names."""
    mapping = map_file(path)
    header = _read_header(path, mapping)
    _check_sizes(path, header.sizes)
    file = map_tensors(path, mapping, list(_extents(header)), header.end)
    file.tensors.pop("rope_tables.weight", None)
    return Checkpoint(
        path,
        format="llama2c",
        dialect="gguf",
        architecture="llama",
        config=_metadata(header.sizes),
        tensors=file.tensors,
        read_vocabulary=lambda: vocabulary.from_gguf(
            tokenizer_metadata(path, header.sizes.vocab_size)
        ),
        files=[file],
    )


def _read_header(path: Path, mapping: mmap.mmap) -> _Header:
    layout = _VERSIONED_HEADER if mapping[:4] == _MAGIC else _ORIGINAL_HEADER
    if layout.size > len(mapping):
        raise truncated(path, "the header", layout.size, len(mapping))
    if layout is _ORIGINAL_HEADER:
        sizes = _Sizes(*layout.unpack_from(mapping))
        shared = sizes.vocab_size > 0  # the sign is a flag
        return _Header(0, replace(sizes, vocab_size=abs(sizes.vocab_size)), shared, layout.size)
    version, *numbers, shared = layout.unpack_from(mapping)
    if version != 1:
        raise UnsupportedModelError(
            f"{path} is a llama2.c file of version {version}, but only the float32 versions, "
            "0 and 1, can be read; export it again with --version 0."
        )
    return _Header(version, _Sizes(*numbers), shared, layout.size)


def _check_sizes(path: Path, sizes: _Sizes) -> None:
    """The original format has no magic, so only its numbers tell a model from any other file."""
    for name, value in asdict(sizes).items():
        limit = MAX_LAYERS if name == "n_layers" else MAX_SIZE
        if not 1 <= value <= limit:
            raise ModelFileError(
                f"{path} is not a llama2.c model, or is damaged: its header gives {name} as "
                f"{value}, which is not between 1 and {limit:,}."
            )
    if sizes.dim % (2 * sizes.n_heads):
        raise damaged(
            path, f"dim ({sizes.dim}) is not divisible into n_heads ({sizes.n_heads}) of even size"
        )
    if sizes.n_heads % sizes.n_kv_heads:
        raise damaged(
            path, f"n_heads ({sizes.n_heads}) is not divisible by n_kv_heads ({sizes.n_kv_heads})"
        )


def _extents(header: _Header) -> Iterator[Extent]:
    shapes, start = _shapes(header.sizes), header.end
    layers = [f"blk.{layer}." for layer in range(header.sizes.n_layers)]
    for name in _ORDERS[header.version].split():
        if name == "output" and header.shared_classifier:
            continue
        for prefix in layers if name.startswith(("attn_", "ffn_")) else [""]:
            extent = Extent(f"{prefix}{name}.weight", shapes[name], F32, start)
            start = extent.end
            yield extent


def _shapes(sizes: _Sizes) -> dict[str, tuple[int, ...]]:
    dim, head_size = sizes.dim, sizes.dim // sizes.n_heads
    return {
        "token_embd": (sizes.vocab_size, dim),
        "attn_norm": (dim,),
        "attn_q": (dim, dim),
        "attn_k": (sizes.n_kv_heads * head_size, dim),
        "attn_v": (sizes.n_kv_heads * head_size, dim),
        "attn_output": (dim, dim),
        "ffn_norm": (dim,),
        "ffn_gate": (sizes.hidden_dim, dim),
        "ffn_down": (dim, sizes.hidden_dim),
        "ffn_up": (sizes.hidden_dim, dim),
        "output_norm": (dim,),
        "rope_tables": (2, sizes.seq_len, head_size // 2),  # cosines, then sines
        "output": (sizes.vocab_size, dim),
    }


def _metadata(sizes: _Sizes) -> dict[str, Any]:
    """The epsilon and the RoPE base are constants of llama2.c's program."""
    return {
        "general.architecture": "llama",
        "llama.vocab_size": sizes.vocab_size,
        "llama.context_length": sizes.seq_len,
        "llama.embedding_length": sizes.dim,
        "llama.feed_forward_length": sizes.hidden_dim,
        "llama.block_count": sizes.n_layers,
        "llama.attention.head_count": sizes.n_heads,
        "llama.attention.head_count_kv": sizes.n_kv_heads,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": sizes.dim // sizes.n_heads,
        "llama.rope.freq_base": 10000.0,
    }
