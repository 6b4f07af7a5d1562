"""A small Llama-shaped GGUF with packed random weights and no tokenizer."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, VOCABULARY = 4, 512, 1536, 8, 4, 8192
KV_WIDTH = WIDTH // HEADS * KV_HEADS
TRAINED_CONTEXT = 8192

# For each F16 factor of a block, its offset and a value that keeps activations near 1.
_FACTORS = {Type.Q4_K: {0: 1.6e-4, 2: 1.2e-3}, Type.Q6_K: {208: 3e-5}}
_MATRICES = {
    "attn_q": (WIDTH, WIDTH, Type.Q4_K),
    "attn_k": (KV_WIDTH, WIDTH, Type.Q4_K),
    "attn_v": (KV_WIDTH, WIDTH, Type.Q6_K),
    "attn_output": (WIDTH, WIDTH, Type.Q4_K),
    "ffn_gate": (HIDDEN, WIDTH, Type.Q4_K),
    "ffn_up": (HIDDEN, WIDTH, Type.Q4_K),
    "ffn_down": (WIDTH, HIDDEN, Type.Q6_K),
}


def _add_matrix(writer, rng, name, rows, columns, kind):
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (rows, columns // block_size, block_bytes), np.uint8)
    for offset, factor in _FACTORS[kind].items():
        blocks[..., offset : offset + 2] = np.float16([factor]).view(np.uint8)
    writer.add_tensor(name, blocks.reshape(rows, -1), raw_dtype=kind)


def write(path, architecture="llama", name="synthetic"):
    """The head is tied to the embedding."""
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name(name)
    writer.add_block_count(LAYERS)
    writer.add_context_length(TRAINED_CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    _add_matrix(writer, rng, "token_embd.weight", VOCABULARY, WIDTH, Type.Q6_K)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        for role in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{role}.weight", np.ones(WIDTH, np.float32))
        for role, layout in _MATRICES.items():
            _add_matrix(writer, rng, f"blk.{layer}.{role}.weight", *layout)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
