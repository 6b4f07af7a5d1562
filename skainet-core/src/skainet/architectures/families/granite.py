"""IBM's Granite: a Llama with four multipliers, and optionally experts and Mamba-2 layers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf, mamba
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.graph import Value
from skainet.tensors import PackedTensor

_HAS_ROPE = "rope.scaling.finetuned"  # GGUF gives the key this meaning for Granite alone


def forward(net: Network) -> Outputs:
    hp, config = DecoderHParams(net), net.config
    rope = hp.rope if config[_HAS_ROPE].flag(True) else None
    residual_scale = config["residual_scale"].number(0) or 1.0

    embedding_scale = config["embedding_scale"].number(0) or None
    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width, embedding_scale)
    for i in hp.layers:
        blk = f"blk.{i}"
        h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        if hp.n_kv_heads[i].value == 0:
            h = mamba.mamba2(net, h, blk, hp.eps)
        else:
            h = blocks.self_attention(net, h, blk, hp.attention(i), rope)
        x = net.add(x, net.affine(h, residual_scale))
        h = feed_forward(net, blocks.rms_norm(net, x, f"{blk}.ffn_norm", hp.eps), hp, i)
        x = net.add(x, net.affine(h, residual_scale))
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    logit_scale = config["logit_scale"].number(0) or 1.0
    return Outputs(x, blocks.lm_head(net, net.affine(x, 1 / logit_scale), table))


def feed_forward(net: Network, x: Value, hp: DecoderHParams, i: int) -> Value:
    """An MLP, or routed experts, which may have a shared one beside them."""
    blk, size = f"blk.{i}", net.config["expert_shared_feed_forward_length"].count(0)
    if not net.config["expert_count"].count(0):  # Granite 4 then calls its MLP the shared expert
        return blocks.gated_mlp(net, x, blk, size or hp.ffn_size(i), hp.activation)
    y = blocks.mixture_of_experts(net, x, blk, hp.experts(i), hp.activation)
    if size:
        return net.add(y, blocks.gated_mlp(net, x, blk, size, hp.activation, "_shexp"))
    return y


# How transformers and GGUF store them.


def dense_keys(config: ConfigValue) -> dict[str, Any]:
    return hf.decoder_keys(config) | {
        "embedding_scale": config["embedding_multiplier"].number(1.0),
        "residual_scale": config["residual_multiplier"].number(1.0),
        "attention.scale": config["attention_multiplier"].number(1.0),
        "logit_scale": config["logits_scaling"].number(1.0),
    }


def moe_keys(config: ConfigValue) -> dict[str, Any]:
    keys, shared = dense_keys(config), config["shared_intermediate_size"]
    if not config["num_local_experts"].count(0):
        return keys | {"feed_forward_length": shared.count()}
    return keys | hf.expert_keys(config) | {"expert_shared_feed_forward_length": shared.count(0)}


def hybrid_keys(config: ConfigValue) -> dict[str, Any]:
    config["hidden_act"].choice(["silu"], "silu")  # which follows Mamba's convolution, too
    keys, known = moe_keys(config), (*mamba.LAYER_TYPES, "attention", "full_attention")
    types = config["layer_types"].otherwise(config["layers_block_type"])
    kinds = [entry.choice(known, "mamba") for entry in types.per_layer(keys["block_count"])]
    n_kv_heads = keys["attention.head_count_kv"]
    keys["attention.head_count_kv"] = [0 if k in mamba.LAYER_TYPES else n_kv_heads for k in kinds]
    keys[_HAS_ROPE] = config["position_embedding_type"].value == "rope"
    return keys | mamba.ssm_keys(
        config,
        inner=config["mamba_expand"].count(2) * keys["embedding_length"],
        n_heads=config["mamba_n_heads"].count(128),
        n_groups=config["mamba_n_groups"].count(1),
        state_size=config["mamba_d_state"].count(256),
        taps=config["mamba_d_conv"].count(4),
    )


def hybrid_tensors(config: ConfigValue) -> set[str]:
    conv, projections = config["mamba_conv_bias"].flag(True), config["mamba_proj_bias"].flag(False)
    return DENSE.optional_tensors(config) | mamba.biases(conv=conv, projections=projections)


def architecture(net: Network) -> str:
    """GGUF's name by the model's layers, as llama.cpp cannot run a hybrid without Mamba."""
    if any(name.endswith("ssm_a") for name in net.weights.taken):
        return "granitehybrid"
    return "granitemoe" if net.config["expert_count"].count(0) else "granite"


_PARTS = ("gate", "up", "down")
_PARTS_IN = {"input_linear": _PARTS[:2], "output_linear": _PARTS[2:]}
_SPELLINGS = {
    "router.layer.": "router.",
    "experts.gate_up_proj": "input_linear.weight",
    "experts.down_proj": "output_linear.weight",
}


def split_mlps(tensors: Mapping[str, PackedTensor]) -> dict[str, PackedTensor]:
    """A view of each expert's gate, up and down, which the file fuses and GGUF keeps apart."""
    result = {}
    for name, tensor in hf.renamed(tensors, _SPELLINGS).items():
        module, _, role = name.removesuffix(".weight").rpartition(".")
        parts, shape = _PARTS_IN.get(role), tensor.shape
        if not parts or len(shape) < 2 or not all(shape) or shape[-2] % len(parts):
            result[name] = tensor
            continue
        size = shape[-2] // len(parts)
        for i, start in enumerate(range(0, tensor.n_rows, size)):
            expert, part = divmod(i, len(parts))
            owner = f"{module}.experts.{expert}" if len(shape) > 2 else module
            result[f"{owner}.{parts[part]}.weight"] = tensor.rows(start, start + size)
    return result


DENSE = HFLayout(
    model_types=["granite"], defaults={"max_position_embeddings": 2048}, translate=dense_keys
)
MOE = HFLayout(
    model_types=["granitemoe", "granitemoeshared"],
    defaults={**DENSE.defaults, "num_local_experts": 8, "num_experts_per_tok": 2},
    translate=moe_keys,
    tensor_names={
        **hf.DECODER_NAMES,
        **mamba.tensor_names("mamba"),
        "ffn_gate_inp": "block_sparse_moe.router",
        **{f"ffn_{part}_exp": f"block_sparse_moe.experts.{{}}.{part}" for part in _PARTS},
        **{f"ffn_{part}{end}": f"shared_mlp.{part}" for part in _PARTS for end in ("", "_shexp")},
    },
    repack=split_mlps,
)
HYBRID = replace(
    MOE,
    model_types=["granitemoehybrid"],
    defaults={**MOE.defaults, "shared_intermediate_size": 1024},
    translate=hybrid_keys,
    optional_tensors=hybrid_tensors,
    adapt_tensor=mamba.rates_from_logs,
)
GGUF = GGUFLayout(
    rope_pairing="neighbours",
    reorder=mamba.gguf_shapes,
    unexportable=mamba.unexportable,
    architecture=architecture,
)
FAMILIES = [
    Family("granite", forward, [DENSE], GGUF),
    Family("granitemoe", forward, [MOE], GGUF),
    Family("granitehybrid", forward, [HYBRID], GGUF),
]
