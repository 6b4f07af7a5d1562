"""LFM3: LFM2 with sliding windows, a gate for each attention head, and norms after its blocks."""

from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf
from skainet.architectures.families import lfm2
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.hf.layout import attention_biases
from skainet.architectures.rope import plain_rope
from skainet.graph import Value, ops


def forward(net: Network) -> Outputs:
    hp = DecoderHParams(net)
    ropes = hp.rope, plain_rope(net, net.config["rope.freq_base_swa"].number(), hp.head_dim)

    def add_normed(x: Value, h: Value, norm: str) -> Value:
        has_norm = net.weights.has(f"{norm}.weight")
        return net.add(x, blocks.rms_norm(net, h, norm, hp.eps) if has_norm else h)

    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width)
    for i in hp.layers:
        blk = f"blk.{i}"
        h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        if hp.n_kv_heads[i].count(0):
            h = gated_attention(net, h, hp, i, ropes[hp.is_sliding[i]])
        else:
            h = lfm2.gated_conv(net, h, blk)
        x = add_normed(x, h, f"{blk}.post_attention_norm")
        h = blocks.rms_norm(net, x, f"{blk}.ffn_norm", hp.eps)
        h = blocks.gated_mlp(net, h, blk, hp.ffn_size(i), hp.activation)
        x = add_normed(x, h, f"{blk}.post_ffw_norm")
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    return Outputs(x, blocks.lm_head(net, x, table))


def gated_attention(net: Network, x: Value, hp: DecoderHParams, i: int, rope: ops.Rope) -> Value:
    blk, gates = f"blk.{i}", None
    if net.weights.has("attn_gate.weight"):
        gates = net.activation(blocks.linear(net, x, f"{blk}.attn_gate", hp.n_heads), "sigmoid")
    return blocks.self_attention(net, x, blk, hp.attention(i), rope, hp.eps, head_gates=gates)


# How transformers and GGUF store it.

_CYCLE = ("sliding_attention", "conv", "full_attention", "conv")


def translate(config: ConfigValue) -> dict[str, Any]:
    full, local = (config["rope_parameters"][f"{kind}_attention"] for kind in ("full", "sliding"))
    local["rope_type"].choice(["default"], "default")
    keys = hf.decoder_keys(config, rope=hf.rope_keys(config, full, hf.head_dim(config)))
    types = enumerate(config["layer_types"].per_layer(keys["block_count"]))
    kinds = [entry.choice(_CYCLE[:3], _CYCLE[i % 4] if i else "conv") for i, entry in types]
    n_kv_heads = keys["attention.head_count_kv"]
    return keys | {
        "attention.head_count_kv": [0 if kind == "conv" else n_kv_heads for kind in kinds],
        "attention.sliding_window": config["sliding_window"].count(0),
        "attention.sliding_window_pattern": [kind == "sliding_attention" for kind in kinds],
        "rope.freq_base_swa": local["rope_theta"].number(1e6),
        "shortconv.l_cache": config["conv_L_cache"].count(7),
    }


def optional_tensors(config: ConfigValue) -> set[str]:
    roles = lfm2.optional_tensors(config) | attention_biases(config)
    if config["use_sandwich_norm"].flag(True):
        roles |= {"post_attention_norm.weight", "post_ffw_norm.weight"}
    if config["use_attention_gate"].flag(True):
        roles.add("attn_gate.weight")
    return roles


def unexportable(net: Network) -> str | None:
    has_windows = any(net.config["attention.sliding_window_pattern"].value)
    is_usual = has_windows and all(map(net.weights.has, ("attn_gate.weight", "rope_freqs.weight")))
    if not is_usual or net.weights.has("attn_output.bias"):
        return "an LFM3 with attention biases, or without windows, head gates or partial RoPE"
    return lfm2.unexportable(net)


HF = HFLayout(
    model_types=["lfm3"],
    defaults={
        **lfm2.HF.defaults,
        "head_dim": 128,
        "num_key_value_heads": 4,
        "rope_parameters": {
            "sliding_attention": {"rope_theta": 1e4},
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5},
        },
        "sliding_window": 256,
    },
    translate=translate,
    tensor_names={
        **lfm2.HF.tensor_names,
        **{role: hf.DECODER_NAMES[role] for role in ("attn_q_norm", "attn_k_norm", "attn_output")},
        "output_norm": "embedding_norm",
        "attn_gate": "self_attn.gate_proj",
        "post_attention_norm": "post_operator_norm",
        "post_ffw_norm": "post_ffn_norm",
    },
    repack=lambda tensors: hf.renamed(tensors, {".g_proj.": ".gate_proj."}),
    optional_tensors=optional_tensors,
)
FAMILIES = [Family("lfm3", forward, [HF], GGUFLayout(unexportable=unexportable))]
