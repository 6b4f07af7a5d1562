"""NVIDIA's Nemotron-H: each layer is one of Mamba-2, attention without RoPE, an MLP, or experts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf, mamba
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.hparams import SIGMOID_GATING
from skainet.graph import Value


def forward(net: Network) -> Outputs:
    hp = DecoderHParams(net, activation="relu2")
    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width)
    for i in hp.layers:
        x = net.add(x, mixer(net, blocks.rms_norm(net, x, f"blk.{i}.attn_norm", hp.eps), hp, i))
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    return Outputs(x, blocks.lm_head(net, x, table))


def mixer(net: Network, x: Value, hp: DecoderHParams, i: int) -> Value:
    """Layer i's one block, of whichever kind it is."""
    blk = f"blk.{i}"
    if hp.n_kv_heads[i].count(0):
        return blocks.self_attention(net, x, blk, hp.attention(i))
    if (up := f"{blk}.ffn_up.weight") in net.weights:  # GGUF's keys do not tell MLPs from experts
        return blocks.mlp(net, x, blk, net.weights.n_rows(up, hp.width), hp.activation)
    if hp.ffn_sizes[i].count(0):
        return shared_and_routed_experts(net, x, hp, i)
    return mamba.mamba2(net, x, blk, hp.eps)


def shared_and_routed_experts(net: Network, x: Value, hp: DecoderHParams, i: int) -> Value:
    """Experts without gates. The routed ones may work in a narrower, latent space."""
    blk, sizes = f"blk.{i}", replace(hp.experts(i), is_gated=False)
    latent = net.config["moe_latent_size"].count(0)
    scores = blocks.router(net, x, blk, sizes.count)
    y = blocks.linear(net, x, f"{blk}.ffn_latent_down", latent) if latent else x
    y = blocks.routed_experts(net, y, scores, blk, sizes, hp.activation)
    y = blocks.linear(net, y, f"{blk}.ffn_latent_up", hp.width) if latent else y
    size = net.config["expert_shared_feed_forward_length"].count()
    return net.add(y, blocks.mlp(net, x, blk, size, hp.activation, "_shexp"))


# How transformers and GGUF store it.

_EPS, _RMS_EPS = "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon"
_LETTERS = dict.fromkeys(mamba.LAYER_TYPES, "M") | {"mlp": "-", "moe": "E"}
_LETTERS |= {"attention": "*", "full_attention": "*"}


def layer_pattern(config: ConfigValue) -> list[str]:
    """A letter for each layer, from a list of types or from the older string of them."""
    types = config["layers_block_type"].otherwise(config["layer_types"])
    if types.given:
        return [_LETTERS[entry.choice(_LETTERS)] for entry in types.items()]
    pattern = config["hybrid_override_pattern"]
    return [replace(pattern, value=letter).choice("M*-E") for letter in str(pattern.value)]


def translate(config: ConfigValue) -> dict[str, Any]:
    config["mamba_hidden_act"].choice(["silu"], "silu")
    pattern, eps = layer_pattern(config), config["layer_norm_epsilon"].number(1e-5)
    usual = {"num_hidden_layers": len(pattern), "hidden_activation": config["mlp_hidden_act"]}
    sizes = {"-": config["intermediate_size"], "E": config["moe_intermediate_size"]}
    ffn = {"feed_forward_length": [sizes[k].count() if k in sizes else 0 for k in pattern]}
    keys = hf.decoder_keys(replace(config, value={**config.value, **usual}), ffn=ffn)
    n_kv_heads, n_heads = keys["attention.head_count_kv"], config["mamba_num_heads"].count(128)
    keys["attention.head_count_kv"] = [n_kv_heads if kind == "*" else 0 for kind in pattern]
    keys |= {_EPS: eps, _RMS_EPS: eps} | (expert_keys(config) if "E" in pattern else {})
    return keys | mamba.ssm_keys(
        config,
        inner=n_heads * config["mamba_head_dim"].count(64),
        n_heads=n_heads,
        n_groups=config["mamba_n_groups"].otherwise(config["n_groups"]).count(8),
        state_size=config["ssm_state_size"].count(128),
        taps=config["mamba_d_conv"].otherwise(config["conv_kernel"]).count(4),
    )


def expert_keys(config: ConfigValue) -> dict[str, Any]:
    return hf.sigmoid_expert_keys(config) | {
        "expert_group_count": config["n_group"].count(1),
        "expert_group_used_count": config["topk_group"].count(1),
        "expert_shared_feed_forward_length": config["moe_shared_expert_intermediate_size"].count(),
        "moe_latent_size": config["moe_latent_size"].count(0),
    }


def optional_tensors(config: ConfigValue) -> set[str]:
    conv = config["mamba_conv_bias"].otherwise(config["use_conv_bias"]).flag(True)
    roles = mamba.biases(conv=conv, projections=config["use_bias"].flag(False))
    if config["mlp_bias"].flag(False):
        mlps = ("up", "down", "up_shexp", "down_shexp", "latent_up", "latent_down")
        roles |= {f"ffn_{part}.bias" for part in mlps}
    return roles | hf.untied_head(config) | {"exp_probs_b.bias"}


def implied_keys(stated: Mapping[str, Any]) -> dict[str, Any]:
    return {_RMS_EPS: stated.get(_EPS)}


HF = HFLayout(
    model_types=["nemotron_h"],
    defaults={
        "head_dim": 128,
        "hybrid_override_pattern": "ME*-",
        "max_position_embeddings": 4096,
        "mlp_hidden_act": "relu2",
        "num_experts_per_tok": 2,
        "num_key_value_heads": 8,
    },
    translate=translate,
    tensor_names={
        **mamba.tensor_names("mixer"),
        **{f"attn_{part}": f"mixer.{part}_proj" for part in "qkv"},
        "token_embd": "embeddings",
        "output_norm": "norm_f",
        "output": "lm_head",
        "attn_norm": "norm",
        "attn_output": "mixer.o_proj",
        "ffn_up": "mixer.up_proj",
        "ffn_down": "mixer.down_proj",
        "ffn_gate_inp": "mixer.gate",
        "exp_probs_b.bias": "mixer.gate.e_score_correction_bias",
        "ffn_up_exps.weight": "mixer.experts.up_proj",
        "ffn_down_exps.weight": "mixer.experts.down_proj",
        "ffn_up_exp": "mixer.experts.{}.up_proj",
        "ffn_down_exp": "mixer.experts.{}.down_proj",
        "ffn_up_shexp": "mixer.shared_experts.up_proj",
        "ffn_down_shexp": "mixer.shared_experts.down_proj",
        "ffn_latent_down": "mixer.fc1_latent_proj",
        "ffn_latent_up": "mixer.fc2_latent_proj",
    },
    repack=lambda tensors: hf.renamed(tensors, {"backbone.": "model."}),
    optional_tensors=optional_tensors,
    adapt_tensor=mamba.rates_from_logs,
)
GGUF = GGUFLayout(
    defaults={"expert_gating_func": SIGMOID_GATING, "expert_weights_norm": False},
    implied_keys=implied_keys,
    reorder=mamba.gguf_shapes,
    unexportable=mamba.unexportable,
    architecture=lambda net: "nemotron_h_moe" if net.config["expert_count"].given else "nemotron_h",
)
FAMILIES = [Family("nemotron_h", forward, [HF], GGUF), Family("nemotron_h_moe", forward, gguf=GGUF)]
