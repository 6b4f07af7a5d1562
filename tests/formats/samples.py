"""One very small Llama, written in each format by code that shares nothing with the readers."""

import io
import json
import struct

import gguf
import numpy as np
from safetensors.numpy import save_file

DIM, HIDDEN, LAYERS, HEADS, KV_HEADS, CONTEXT = 32, 64, 2, 4, 2, 16
HEAD = DIM // HEADS
WORDS = ["▁", "a", "b", "▁a", "ab", "▁ab"]
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *WORDS]
SCORES = [0.0] * 259 + [-6.0, -5.0, -4.0, -3.0, -2.0, -1.0]
VOCAB = len(TOKENS)

# GGUF's name for each weight of a layer, with transformers' name and the shape.
LAYER = {
    "attn_norm": ("input_layernorm", (DIM,)),
    "attn_q": ("self_attn.q_proj", (DIM, DIM)),
    "attn_k": ("self_attn.k_proj", (KV_HEADS * HEAD, DIM)),
    "attn_v": ("self_attn.v_proj", (KV_HEADS * HEAD, DIM)),
    "attn_output": ("self_attn.o_proj", (DIM, DIM)),
    "ffn_norm": ("post_attention_layernorm", (DIM,)),
    "ffn_gate": ("mlp.gate_proj", (HIDDEN, DIM)),
    "ffn_down": ("mlp.down_proj", (DIM, HIDDEN)),
    "ffn_up": ("mlp.up_proj", (HIDDEN, DIM)),
}
NAMES = {
    "token_embd.weight": ("model.embed_tokens.weight", (VOCAB, DIM)),
    **{
        f"blk.{layer}.{role}.weight": (f"model.layers.{layer}.{name}.weight", shape)
        for layer in range(LAYERS)
        for role, (name, shape) in LAYER.items()
    },
    "output_norm.weight": ("model.norm.weight", (DIM,)),
    "output.weight": ("lm_head.weight", (VOCAB, DIM)),
}
_RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: _RANDOM.normal(len(shape) == 1, 0.2, shape).astype(np.float32)
    for name, (_, shape) in NAMES.items()
}
METADATA = {
    "llama.context_length": CONTEXT,
    "llama.embedding_length": DIM,
    "llama.feed_forward_length": HIDDEN,
    "llama.block_count": LAYERS,
    "llama.attention.head_count": HEADS,
    "llama.attention.head_count_kv": KV_HEADS,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.scores": SCORES,
    "tokenizer.ggml.token_type": [2, 3, 3] + [6] * 256 + [1] * len(WORDS),
}
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCAB,
    "max_position_embeddings": CONTEXT,
    "hidden_size": DIM,
    "intermediate_size": HIDDEN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "rms_norm_eps": 1e-5,
}


def write_gguf(path, metadata=METADATA, weights=WEIGHTS, architecture="llama", **options):
    """A value may be a (value, type) pair, and None leaves a key or a tensor out."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in metadata.items():
        if isinstance(value, tuple):
            writer.add_key_value(key, *value)
        elif type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.data_alignment = metadata.get("general.alignment") or writer.data_alignment
    for name, values in weights.items():
        if values is not None:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_split_gguf(path):
    write_gguf(path, split_max_tensors=8)
    return sorted(path.parent.glob(f"{path.stem}-*-of-00003.gguf"))


def write_imatrix(path, squares):
    tensors = {f"{name}.in_sum2": values[None] for name, values in squares.items()}
    tensors |= {f"{name}.counts": np.full((1, 1), 1000, np.float32) for name in squares}
    return write_gguf(path, {"general.type": "imatrix"}, tensors)


def write_older_imatrix(path, squares):
    entries = (
        struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 2, len(sums)) + sums.tobytes()
        for name, sums in squares.items()
    )
    path.write_bytes(struct.pack("<i", len(squares)) + b"".join(entries))
    return path


def hf_weights():
    """transformers turns the halves of a head, where GGUF and llama2.c turn neighbours."""
    weights = {}
    for name, values in WEIGHTS.items():
        if "attn_q" in name or "attn_k" in name:
            values = values.reshape(-1, HEAD // 2, 2, DIM).swapaxes(1, 2).reshape(-1, DIM)
        weights[NAMES[name][0]] = values
    return weights


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), "utf-8")


def write_folder(folder, weights=None, shards=1):
    weights = hf_weights() if weights is None else weights
    write_json(folder / "config.json", CONFIG)
    _write_hf_tokenizer(folder)
    if shards == 1:
        save_file(weights, folder / "model.safetensors")
        return folder
    files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    file_of = {name: files[n % shards] for n, name in enumerate(weights)}
    for file in files:
        save_file({name: weights[name] for name in weights if file_of[name] == file}, folder / file)
    write_json(folder / "model.safetensors.index.json", {"weight_map": file_of})
    return folder


def _write_hf_tokenizer(folder):
    ids = {token: index for index, token in enumerate(TOKENS)}
    merges = [["▁", "ab"], ["a", "b"], ["▁", "a"]]
    definition = {
        "added_tokens": [{"id": n, "content": TOKENS[n], "special": True} for n in range(3)],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": False},
        "model": {"vocab": ids, "merges": merges, "unk_token": "<unk>", "byte_fallback": True},
    }
    write_json(folder / "tokenizer.json", definition)
    settings = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
    write_json(folder / "tokenizer_config.json", settings)


def split_safetensors(data):
    """A file's JSON header, and the bytes of its tensors."""
    end = 8 + int.from_bytes(data[:8], "little")
    return data[8:end], data[end:]


def join_safetensors(header, weights):
    return len(header).to_bytes(8, "little") + header + weights


def write_llama2c(path, shared=False, version=0):
    def layers(*roles):
        return [WEIGHTS[f"blk.{n}.{role}.weight"] for role in roles for n in range(LAYERS)]

    sizes = (DIM, HIDDEN, LAYERS, HEADS, KV_HEADS)
    table, norm = WEIGHTS["token_embd.weight"], WEIGHTS["output_norm.weight"]
    if version == 0:
        header = struct.pack("<7i", *sizes, VOCAB if shared else -VOCAB, CONTEXT)
        arrays = [table, *layers(*LAYER), norm, np.full(CONTEXT * HEAD, np.nan, np.float32)]
    else:
        header = struct.pack("<I8iB", 0x616B3432, version, *sizes, VOCAB, CONTEXT, shared)
        header = header.ljust(256, b"\0")
        matrices = layers(*(role for role in LAYER if not role.endswith("norm")))
        arrays = [*layers("attn_norm", "ffn_norm"), norm, table, *matrices]
    arrays += [] if shared else [WEIGHTS["output.weight"]]
    path.write_bytes(header + b"".join(array.tobytes() for array in arrays))
    write_llama2c_tokenizer(path.with_name("tokenizer.bin"))
    return path


def write_llama2c_tokenizer(path, tokens=TOKENS):
    texts = ["<unk>", "\n<s>\n", "\n</s>\n", *tokens[3:]]
    pieces = [text.replace("▁", " ").encode() for text in texts]
    scores = [*SCORES, *[0.0] * len(pieces)]
    entries = (struct.pack("<fI", s, len(p)) + p for s, p in zip(scores, pieces, strict=False))
    path.write_bytes(struct.pack("<I", max(map(len, pieces))) + b"".join(entries))


def write_sample(kind, folder):
    """The source to open, and the file that holds its weights."""
    if kind == "safetensors":
        return write_folder(folder), folder / "model.safetensors"
    path = write_gguf(folder / "m.gguf") if kind == "gguf" else write_llama2c(folder / "m.bin")
    return path, path


KINDS = ("gguf", "safetensors", "llama2c")


class Terminal(io.StringIO):
    def isatty(self):
        return True
