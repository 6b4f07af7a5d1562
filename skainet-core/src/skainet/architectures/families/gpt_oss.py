"""OpenAI's gpt-oss: attention with sinks, and experts with biases and a clamped SwiGLU."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout, stacks
from skainet.architectures.hparams import all_but_every
from skainet.graph import Value
from skainet.tensors import PackedTensor

_GAIN, _LIMIT = 1.702, 7.0


def forward(net: Network) -> Outputs:
    hp = DecoderHParams(net, window_period=2)
    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width)
    for i in hp.layers:
        blk = f"blk.{i}"
        sinks = net.weights.tensor(f"{blk}.attn_sinks.weight", hp.n_heads)
        attention = replace(hp.attention(i), sinks=sinks)
        h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        x = net.add(x, blocks.self_attention(net, h, blk, attention, hp.rope))
        h = blocks.rms_norm(net, x, f"{blk}.post_attention_norm", hp.eps)
        x = net.add(x, biased_experts(net, h, blk, hp.experts(i)))
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    return Outputs(x, blocks.lm_head(net, x, table))


def biased_experts(net: Network, x: Value, blk: str, sizes: blocks.ExpertSizes) -> Value:
    """The mixture of experts, with a bias on the router and on every matrix."""
    weights, count = net.weights, sizes.count
    router = weights.tensor(f"{blk}.ffn_gate_inp.weight", count, x.width)
    scores = net.matmul(x, router, weights.tensor(f"{blk}.ffn_gate_inp.bias", count))
    ids, shares = net.route(scores, sizes.n_chosen)

    def project(h: Value, role: str, rows: int, columns: int) -> Value:
        experts = weights.experts(f"{blk}.{role}.weight", count, rows, columns)
        return net.expert_matmul(h, ids, experts, weights.tensor(f"{blk}.{role}.bias", count, rows))

    gate = project(x, "ffn_gate_exps", sizes.ffn_size, x.width)
    up = project(x, "ffn_up_exps", sizes.ffn_size, x.width)
    y = net.clamped_swiglu(gate, up, *swiglu_constants(net.config))
    return net.expert_sum(project(y, "ffn_down_exps", x.width, sizes.ffn_size), ids, shares)


def swiglu_constants(config: ConfigValue) -> tuple[float, float]:
    """The gain and the limit of the clamped SwiGLU."""
    return config["swiglu_alpha"].number(_GAIN), config["swiglu_limit"].number(_LIMIT)


# How transformers and GGUF store them.


def translate(config: ConfigValue) -> dict[str, Any]:
    keys = hf.decoder_keys(config) | hf.expert_keys(config)
    keys["swiglu_alpha"], keys["swiglu_limit"] = swiglu_constants(config)
    return keys | hf.window_keys(config, all_but_every(2, keys["block_count"]))


def separate_experts(tensors: Mapping[str, PackedTensor]) -> dict[str, PackedTensor]:
    """Three matrices for each expert. In transformers' stacks, gates and values alternate."""
    result = dict(tensors)
    for name, tensor in tensors.items():
        experts, _, role = name.rpartition(".")
        if role == "gate_up_proj_bias" and tensor.shape[-1] % 2 == 0:
            shape = (*tensor.shape[:-1], tensor.shape[-1] // 2)
            for half, rows in _ROWS["gate_up_proj"].items():
                pick = itemgetter((..., rows))
                result[f"{experts}.{half}_bias"] = tensor.adapted("every other value", pick, shape)
            del result[name]
        elif (stem := role.removesuffix("_blocks")) in _ROWS:
            for part, rows in _ROWS[stem].items():
                if stem == role:
                    matrices = stacks.transposed(tensor, rows)
                else:
                    matrices = stacks.mxfp4(tensor, tensors.get(f"{experts}.{stem}_scales"), rows)
                result |= {f"{experts}.{i}.{part}.weight": m for i, m in enumerate(matrices)}
            del result[name]
            result.pop(f"{experts}.{stem}_scales", None)
    return result


def unexportable(net: Network) -> str | None:
    return None if "blk.0.attn_output.bias" in net.weights else "gpt-oss without attention biases"


_ROWS: dict[str, dict[str, slice]] = {
    "gate_up_proj": {"gate_proj": np.s_[0::2], "up_proj": np.s_[1::2]},
    "down_proj": {"down_proj": np.s_[:]},
}
_YARN = {
    "rope_type": "yarn",
    "factor": 32.0,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}
HF = HFLayout(
    model_types=["gpt_oss"],
    defaults={
        "attention_bias": True,
        "head_dim": 64,
        "max_position_embeddings": 131072,
        "num_experts_per_tok": 4,
        "num_key_value_heads": 8,
        "num_local_experts": 128,
        "rms_norm_eps": 1e-5,
        "rope_parameters": _YARN,
        "rope_theta": 150000.0,
        "sliding_window": 128,
    },
    translate=translate,
    tensor_names={
        **hf.DECODER_NAMES,
        **hf.EXPERT_NAMES,
        "post_attention_norm": "post_attention_layernorm",
        "attn_sinks.weight": "self_attn.sinks",
        "ffn_gate_inp": "mlp.router",
        "ffn_gate_exps.bias": "mlp.experts.gate_proj_bias",
        "ffn_up_exps.bias": "mlp.experts.up_proj_bias",
        "ffn_down_exps.bias": "mlp.experts.down_proj_bias",
    },
    gates_alternate=True,
    repack=separate_experts,
)
# The published files are older than the key for this.
GGUF = GGUFLayout(defaults={"rope.scaling.yarn_truncate": False}, unexportable=unexportable)
FAMILIES = [Family("gpt-oss", forward, [HF], GGUF)]
