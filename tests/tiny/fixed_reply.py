"""A one-layer model that has a given chat template and answers everything with one fixed reply.

It puts a reply that real models are known to write through the public API, without their weights.
"""

import json

import numpy as np
from gguf.vocab import bytes_to_unicode

from tiny import chat
from tiny.checkpoints import write_safetensors

WIDTH = 32
REPLY, BOS, EOS = 256, 257, 258  # the whole reply is one token, after the 256 bytes


def write_model(template, reply, folder):
    """Write the model into `folder`, and return that. `template` is a name or a source."""
    folder.mkdir(parents=True, exist_ok=True)
    n_vocab = _write_tokenizer(chat.template(template), reply, folder)
    write_safetensors(_weights(n_vocab), folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "vocab_size": n_vocab,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 16384,
        "tie_word_embeddings": False,
        "bos_token_id": BOS,
        "eos_token_id": EOS,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def _weights(n_vocab):
    """The layer adds nothing, so any token is followed by the reply, and the reply by EOS."""
    table, head = np.zeros((2, n_vocab, WIDTH), np.float32)
    table[:, 0], table[REPLY, :2] = 1, (0, 1)
    head[REPLY, 0] = head[EOS, 1] = 9
    weights = {"model.embed_tokens.weight": table, "lm_head.weight": head}
    for name in [*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]:
        weights[f"model.layers.0.{name}_proj.weight"] = np.zeros((WIDTH, WIDTH), np.float32)
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        weights[f"model.{name}.weight"] = np.ones(WIDTH, np.float32)
    return weights


def _write_tokenizer(template, reply, folder):
    """Write the bytes, the reply and the template's control tokens; return their number."""
    spelling = bytes_to_unicode()
    vocabulary = {spelling[byte]: byte for byte in range(256)}
    vocabulary["".join(spelling[byte] for byte in reply.encode())] = REPLY
    controls = ["<s>", "</s>", *sorted(set(chat.CONTROL_TOKEN.findall(template)))]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": text, "special": True, **flags}
            for i, text in enumerate(controls, BOS)
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    return BOS + len(controls)
