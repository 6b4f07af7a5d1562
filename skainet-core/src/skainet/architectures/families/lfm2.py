"""LFM2: most layers have a gated short convolution in place of attention."""

from dataclasses import replace
from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.hparams import conv_taps
from skainet.graph import Value


def forward(net: Network) -> Outputs:
    hp = DecoderHParams(net)
    has_experts = net.config["expert_count"].count(0) > 0
    n_dense = net.config["leading_dense_block_count"].count(0) if has_experts else hp.n_layers
    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width)
    for i in hp.layers:
        blk = f"blk.{i}"
        h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        if hp.n_kv_heads[i].count(0):
            h = blocks.self_attention(net, h, blk, hp.attention(i), hp.rope, qk_norm_eps=hp.eps)
        else:
            h = gated_conv(net, h, blk)
        x = net.add(x, h)
        h = blocks.rms_norm(net, x, f"{blk}.ffn_norm", hp.eps)
        if i < n_dense:
            x = net.add(x, blocks.gated_mlp(net, h, blk, mlp_size(net, hp, i), hp.activation))
        else:
            x = net.add(x, blocks.mixture_of_experts(net, h, blk, hp.experts(i), hp.activation))
    x = blocks.rms_norm(net, x, "token_embd_norm", hp.eps)  # GGUF's name for LFM2's final norm
    return Outputs(x, blocks.lm_head(net, x, table))


def mlp_size(net: Network, hp: DecoderHParams, i: int) -> int:
    """The hidden size of layer i's MLP.

    Ollama's files, known by their final norm's name, state it before its adjustment.
    """
    if net.weights.has("output_norm.weight"):
        return net.weights.n_rows(f"blk.{i}.ffn_gate.weight", hp.width)
    return hp.ffn_size(i)


def gated_conv(net: Network, x: Value, blk: str) -> Value:
    """The block that replaces attention: a short convolution between two gates."""
    name, taps = f"{blk}.shortconv", conv_taps(net.config["shortconv.l_cache"])
    gate_in, gate_out, h = blocks.fused_linears(
        net, x, f"{name}.in_proj", x.width, x.width, x.width
    )
    h = blocks.short_conv(net, net.multiply(gate_in, h), f"{name}.conv", taps)
    return blocks.linear(net, net.multiply(gate_out, h), f"{name}.out_proj", x.width)


# How transformers and GGUF store it.


def translate(config: ConfigValue) -> dict[str, Any]:
    keys = hf.decoder_keys(config, ffn={"feed_forward_length": ffn_size(config)})
    layers, listed = range(keys["block_count"]), config["full_attn_idxs"]
    attending = {entry.count(0) for entry in listed.items()} if listed.given else set(layers)
    is_conv = hf.layers_of_type(config, "conv", [i not in attending for i in layers])
    n_kv_heads = keys["attention.head_count_kv"]
    return keys | {
        "attention.head_count_kv": [0 if conv else n_kv_heads for conv in is_conv],
        "shortconv.l_cache": config["conv_L_cache"].count(3),
    }


def moe_keys(config: ConfigValue) -> dict[str, Any]:
    dense = {"leading_dense_block_count": config["num_dense_layers"].count(0)}
    dense["feed_forward_length"] = config["intermediate_size"].count()  # which is not adjusted
    return translate(config) | hf.sigmoid_expert_keys(config) | dense


def ffn_size(config: ConfigValue) -> int:
    """The hidden size of the MLPs, adjusted as transformers does."""
    size = config["block_ff_dim"].otherwise(config["intermediate_size"]).count()
    if config["block_auto_adjust_ff_dim"].flag(True):
        size = 2 * size // 3
        if multiplier := config["block_ffn_dim_multiplier"].number(0):
            step = config["block_multiple_of"].count(256)
            size = -(-int(multiplier * size) // step) * step
    return size


def optional_tensors(config: ConfigValue) -> set[str]:
    tied = config["tie_embedding"].otherwise(config["tie_word_embeddings"]).flag()
    parts = ("in_proj", "conv", "out_proj") if config["conv_bias"].flag(False) else ()
    return {f"shortconv.{part}.bias" for part in parts} | (set() if tied else {"output.weight"})


def moe_tensors(config: ConfigValue) -> set[str]:
    has_bias = config["use_expert_bias"].flag(True)
    return optional_tensors(config) | ({"exp_probs_b.bias"} if has_bias else set())


def unexportable(net: Network) -> str | None:
    if net.config["expert_count"].count(0) and not net.weights.has("exp_probs_b.bias"):
        return "an LFM2 MoE whose router has no bias"
    return "the biases of LFM2's convolutions" if net.weights.has("shortconv.conv.bias") else None


HF = HFLayout(
    model_types=["lfm2"],
    defaults={
        "block_ffn_dim_multiplier": 1.0,
        "max_position_embeddings": 128000,
        "norm_eps": 1e-5,
        "num_key_value_heads": 8,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
    },
    translate=translate,
    tensor_names={
        **hf.DECODER_NAMES,
        "token_embd_norm": "embedding_norm",
        "attn_norm": "operator_norm",
        "attn_q_norm": "self_attn.q_layernorm",
        "attn_k_norm": "self_attn.k_layernorm",
        "attn_output": "self_attn.out_proj",
        "shortconv.in_proj": "conv.in_proj",
        "shortconv.conv": "conv.conv",
        "shortconv.out_proj": "conv.out_proj",
        "ffn_norm": "ffn_norm",
        "ffn_gate": "feed_forward.w1",
        "ffn_up": "feed_forward.w3",
        "ffn_down": "feed_forward.w2",
    },
    optional_tensors=optional_tensors,
)
MOE = replace(
    HF,
    model_types=["lfm2_moe"],
    defaults={**HF.defaults, "num_dense_layers": 2, "num_experts_per_tok": 4},
    translate=moe_keys,
    tensor_names={
        **HF.tensor_names,
        "ffn_gate_inp": "feed_forward.gate",
        "exp_probs_b.bias": "feed_forward.expert_bias",
        "ffn_gate_up_exps.weight": "feed_forward.experts.gate_up_proj",
        "ffn_down_exps.weight": "feed_forward.experts.down_proj",
        "ffn_gate_exp": "feed_forward.experts.{}.w1",
        "ffn_up_exp": "feed_forward.experts.{}.w3",
        "ffn_down_exp": "feed_forward.experts.{}.w2",
    },
    optional_tensors=moe_tensors,
)
GGUF = GGUFLayout(unexportable=unexportable)
FAMILIES = [Family("lfm2", forward, [HF], GGUF), Family("lfm2moe", forward, [MOE], GGUF)]
