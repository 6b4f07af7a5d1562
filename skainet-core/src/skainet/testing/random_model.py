"""A model with random weights, to time a machine with when there is no file and no network."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from skainet.formats.gguf.writing import typed, write_gguf
from skainet.formats.vocabulary import TokenType
from skainet.tensors import PackedTensor
from skainet.testing.weights import random_weight

_HEAD_DIM, _HEADS_PER_KV_HEAD = 64, 4


def _vocabulary(size: int) -> dict[str, Any]:
    """SentencePiece's markers and bytes, and then numbers."""
    tokens = {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL}
    tokens |= {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
    tokens |= {str(number): TokenType.NORMAL for number in range(size - len(tokens))}
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": list(tokens),
        "tokenizer.ggml.token_type": list(map(int, tokens.values())),
        "tokenizer.ggml.scores": [0.0] * size,
    }


def write_random_model(path: str | os.PathLike[str], width: int = 2048, n_layers: int = 3) -> None:
    """Write a Llama with random weights in Q4_K and Q6_K as a GGUF, the same on every machine.

    `width` is a multiple of 256. By default the layers are those of Llama 3.2 1B, and the file has
    123 MB, which is more than most CPUs' caches hold.
    """
    hidden, kv_width, n_heads = 4 * width, width // _HEADS_PER_KV_HEAD, width // _HEAD_DIM
    layer = {
        "attn_q": ("Q4_K", width, width),
        "attn_k": ("Q4_K", kv_width, width),
        "attn_v": ("Q6_K", kv_width, width),
        "attn_output": ("Q4_K", width, width),
        "ffn_gate": ("Q4_K", hidden, width),
        "ffn_up": ("Q4_K", hidden, width),
        "ffn_down": ("Q6_K", width, hidden),
    }
    n_vocab = 2 * width
    matrices, norms = {"token_embd": ("Q6_K", n_vocab, width)}, ["output_norm"]
    for i in range(n_layers):
        matrices |= {f"blk.{i}.{role}": layout for role, layout in layer.items()}
        norms += [f"blk.{i}.attn_norm", f"blk.{i}.ffn_norm"]
    ones = PackedTensor.from_array(np.ones(width, np.float32))
    tensors = {f"{name}.weight": ones for name in norms}
    for seed, (name, (encoding, rows, columns)) in enumerate(matrices.items()):
        tensors[f"{name}.weight"] = random_weight(encoding, (rows, columns), seed, width**-0.5)
    settings = {
        "general.architecture": "llama",
        "llama.block_count": n_layers,
        "llama.context_length": 2048,
        "llama.embedding_length": width,
        "llama.feed_forward_length": hidden,
        "llama.attention.head_count": n_heads,
        "llama.attention.head_count_kv": n_heads // _HEADS_PER_KV_HEAD,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    write_gguf(Path(path), typed(settings | _vocabulary(n_vocab)), tensors, lambda _: None)
