"""Qwen3.5 and its mixture of experts: layers of the gated delta rule and of gated attention."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf, mamba
from skainet.architectures.config import MAX_HEAD_DIM, require_multiple
from skainet.architectures.families import qwen3
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.hparams import all_but_every, conv_taps, layer_flags
from skainet.architectures.weights import split_name
from skainet.graph import StateCache, Value, ops
from skainet.tensors import Floats, PackedTensor

_L2_EPS = 1e-6


class DeltaNetSizes:
    """The heads of the gated delta rule, which GGUF stores under Mamba's keys."""

    def __init__(self, config: ConfigValue) -> None:
        self.key_heads = config["ssm.group_count"].count()
        self.value_heads = config["ssm.time_step_rank"].count()
        self.key_dim = config["ssm.state_size"].count(most=MAX_HEAD_DIM)
        values, origin = config["ssm.inner_size"].count(), config.origin
        require_multiple(origin, self.value_heads, "value heads", self.key_heads, "key heads")
        require_multiple(origin, values, "values in the delta rule", self.value_heads, "heads")
        self.value_dim = values // self.value_heads


class DeltaNetInputs(NamedTuple):
    """A layer's projections. q, k and v have been through the convolution."""

    q: Value
    k: Value
    v: Value
    gate: Value
    beta: Value
    step: Value


Project = Callable[[Network, Value, str, DecoderHParams, DeltaNetSizes], DeltaNetInputs]


def forward(net: Network, *, is_sparse: bool = False, project: Project | None = None) -> Outputs:
    hp, sizes = DecoderHParams(net), DeltaNetSizes(net.config)
    period = net.config["full_attention_interval"].count(4)
    is_recurrent = layer_flags(net.config["attention.recurrent_layers"], hp.n_layers, period)
    has_experts = qwen3.sparse_layers(net)

    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width)
    for i in hp.layers:
        blk = f"blk.{i}"
        h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        if is_recurrent[i]:
            inputs = (project or separate_inputs)(net, h, blk, hp, sizes)
            x = net.add(x, delta_net(net, inputs, blk, hp, sizes))
        else:
            x = net.add(x, gated_attention(net, h, hp, i))
        x = net.add(x, feed_forward(net, x, hp, i, is_sparse=is_sparse and has_experts[i]))
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    return Outputs(x, blocks.lm_head(net, x, table))


def feed_forward(net: Network, x: Value, hp: DecoderHParams, i: int, *, is_sparse: bool) -> Value:
    """A layer's second norm, and then its experts or its MLP."""
    h = blocks.rms_norm(net, x, f"blk.{i}.post_attention_norm", hp.eps)
    if is_sparse:
        return shared_and_routed_experts(net, h, hp, i)
    return blocks.gated_mlp(net, h, f"blk.{i}", hp.ffn_size(i), hp.activation)


def gated_attention(net: Network, x: Value, hp: DecoderHParams, i: int) -> Value:
    """Attention with a gate on each head's output, which follows its query in the Q matrix."""
    blk, op, size = f"blk.{i}", hp.attention(i), hp.head_dim
    q_size, kv_size = 2 * hp.n_heads * size, op.cache.n_kv_heads * size
    both, k, v = blocks.linears(
        net, x, blk, "attn_qkv", attn_q=q_size, attn_k=kv_size, attn_v=kv_size
    )
    q, gate = net.slice(both, 0, size, 2 * size), net.slice(both, size, size, 2 * size)
    q = net.rope(blocks.rms_norm(net, q, f"{blk}.attn_q_norm", hp.eps, size), hp.rope)
    k = net.rope(blocks.rms_norm(net, k, f"{blk}.attn_k_norm", hp.eps, size), hp.rope)
    y = blocks.gated(net, gate, net.attention(op, q, k, v), "sigmoid")
    return blocks.linear(net, y, f"{blk}.attn_output", hp.width)


def separate_inputs(
    net: Network, x: Value, blk: str, hp: DecoderHParams, sizes: DeltaNetSizes
) -> DeltaNetInputs:
    """The delta rule's inputs, from a matrix for each."""
    heads = sizes.value_heads
    beta, step = blocks.linears(net, x, blk, "ssm_beta_alpha", ssm_beta=heads, ssm_alpha=heads)
    return DeltaNetInputs(*qkv_and_gate(net, x, blk, hp, sizes), beta, step)


def qkv_and_gate(
    net: Network, x: Value, blk: str, hp: DecoderHParams, sizes: DeltaNetSizes
) -> tuple[Value, Value, Value, Value]:
    keys, values = sizes.key_heads * sizes.key_dim, sizes.value_heads * sizes.value_dim
    qkv, gate = blocks.linears(
        net, x, blk, "attn_qkv_gate", attn_qkv=2 * keys + values, attn_gate=values
    )
    qkv = blocks.short_conv(net, qkv, f"{blk}.ssm_conv1d", conv_taps(net.config["ssm.conv_kernel"]))
    qkv = net.activation(qkv, hp.activation)
    q, k, v = net.slice(qkv, 0, keys), net.slice(qkv, keys, keys), net.slice(qkv, 2 * keys, values)
    return q, k, v, gate


def delta_net(
    net: Network, inputs: DeltaNetInputs, blk: str, hp: DecoderHParams, sizes: DeltaNetSizes
) -> Value:
    """The gated delta rule, then its norm, its gate and the output projection."""
    (q, k, v, gate, beta, step), heads, key_dim = inputs, sizes.value_heads, sizes.key_dim
    beta = net.activation(beta, "sigmoid")
    step = net.affine(step, bias=net.weights.tensor(f"{blk}.ssm_dt.bias", heads))
    rate = net.weights.tensor(f"{blk}.ssm_a", heads)
    log_decay = net.affine(net.activation(step, "softplus"), weight=rate)

    q, k = l2_norm(net, q, key_dim, scale=key_dim**-0.5), l2_norm(net, k, key_dim)
    state = StateCache(blk, (heads, key_dim, sizes.value_dim))
    is_tiled = net.config["ssm.v_head_reordered"].flag(not net.hf_order)
    rule = ops.DeltaRule(state, "tiled" if is_tiled else "grouped")
    y = net.delta_rule(rule, q, k, v, log_decay, beta)

    y = blocks.rms_norm(net, y, f"{blk}.ssm_norm", hp.eps, sizes.value_dim)
    return blocks.linear(net, blocks.gated(net, gate, y, "silu"), f"{blk}.ssm_out", hp.width)


def l2_norm(net: Network, x: Value, size: int, scale: float = 1.0) -> Value:
    """Each head of `size` columns scaled to the length `scale`: RMSNorm with a constant weight."""
    weight = PackedTensor.from_array(np.full(size, scale / size**0.5), "length")
    return net.rms_norm(x, weight, _L2_EPS / size)


def shared_and_routed_experts(net: Network, x: Value, hp: DecoderHParams, i: int) -> Value:
    """Routed experts, beside a shared one with a gate of its own."""
    blk, size = f"blk.{i}", net.config["expert_shared_feed_forward_length"].count()
    gate = net.weights.tensor(f"{blk}.ffn_gate_inp_shexp.weight", 1, hp.width)
    share = net.activation(net.matmul(x, gate), "sigmoid")
    shared = net.multiply(blocks.gated_mlp(net, x, blk, size, hp.activation, "_shexp"), share)
    return net.add(blocks.mixture_of_experts(net, x, blk, hp.experts(i), hp.activation), shared)


# How transformers and GGUF store them.


def translate(config: ConfigValue, ffn: dict[str, Any] | None = None) -> dict[str, Any]:
    keys = hf.decoder_keys(config, ffn=ffn, rope=mrope_keys(config))
    period = config["full_attention_interval"].count(4)
    is_recurrent = all_but_every(period, keys["block_count"])
    value_heads = config["linear_num_value_heads"].count(32)
    return keys | {
        "attention.recurrent_layers": hf.layers_of_type(config, "linear_attention", is_recurrent),
        "full_attention_interval": period,
        "ssm.conv_kernel": config["linear_conv_kernel_dim"].count(4),
        "ssm.group_count": config["linear_num_key_heads"].count(16),
        "ssm.state_size": config["linear_key_head_dim"].count(128),
        "ssm.time_step_rank": value_heads,
        "ssm.inner_size": value_heads * config["linear_value_head_dim"].count(128),
    }


def moe_keys(config: ConfigValue) -> dict[str, Any]:
    size = config["shared_expert_intermediate_size"].count()
    return translate(config, hf.expert_keys(config) | {"expert_shared_feed_forward_length": size})


def mrope_keys(config: ConfigValue, default: Sequence[int] = (11, 11, 10)) -> dict[str, Any]:
    """RoPE's keys, with the sections that divide its pairs among an image's three axes."""
    parameters = hf.rope_parameters(config)
    stated = parameters["mrope_section"]
    sections = [part.count(0) for part in stated.items(3)] if stated.given else default
    keys = hf.rope_keys(config, parameters, hf.partial_rotary_dims(config, hf.head_dim(config)))
    return keys | {"rope.dimension_sections": [*sections, 0]}


def adapt_tensor(name: str, tensor: PackedTensor) -> PackedTensor:
    tensor = mamba.rates_from_logs(name, tensor)
    return tensor if name.endswith("ssm_norm.weight") else hf.add_one_to_norms(name, tensor)


def tile_value_heads(net: Network, name: str, tensor: PackedTensor) -> PackedTensor:
    """Reorder the value heads: transformers groups them by key head, and GGUF cycles through."""
    sizes, stem = DeltaNetSizes(net.config), split_name(name)[1].partition(".")[0]
    if stem in ("ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"):
        head_size = 1
    elif stem in ("attn_qkv", "attn_gate", "ssm_conv1d", "ssm_out"):
        head_size = sizes.value_dim
    else:
        return tensor
    axis = 1 if stem == "ssm_out" else 0

    def reorder(values: Floats) -> Floats:
        order = np.arange(values.shape[axis])
        heads = order[-sizes.value_heads * head_size :]  # queries and keys come before them
        heads[:] = heads.reshape(sizes.key_heads, -1, head_size).swapaxes(0, 1).flatten()
        return values.take(order, axis)

    return tensor.adapted("order of value heads", reorder)


def unexportable(net: Network) -> str | None:
    sizes = DeltaNetSizes(net.config)
    return None if sizes.key_dim == sizes.value_dim else "key and value heads of different sizes"


DENSE = HFLayout(
    model_types=["qwen3_5_text", "qwen3_5"],
    defaults={"head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25},
    translate=translate,
    tensor_names={
        **hf.DECODER_NAMES,
        "post_attention_norm": "post_attention_layernorm",
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_conv1d": "linear_attn.conv1d",
        "ssm_a": "linear_attn.A_log",
        "ssm_dt.bias": "linear_attn.dt_bias",
        "ssm_norm": "linear_attn.norm",
        "ssm_out": "linear_attn.out_proj",
    },
    adapt_tensor=adapt_tensor,
)
MOE = replace(
    DENSE,
    model_types=["qwen3_5_moe_text", "qwen3_5_moe"],
    translate=moe_keys,
    tensor_names={
        **DENSE.tensor_names,
        **hf.EXPERT_NAMES,
        "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
        "ffn_gate_shexp": "mlp.shared_expert.gate_proj",
        "ffn_up_shexp": "mlp.shared_expert.up_proj",
        "ffn_down_shexp": "mlp.shared_expert.down_proj",
    },
)
GGUF = GGUFLayout(reorder=tile_value_heads, unexportable=unexportable)
FAMILIES = [
    Family("qwen35", forward, [DENSE], GGUF),
    Family("qwen35moe", partial(forward, is_sparse=True), [MOE], GGUF),
]
