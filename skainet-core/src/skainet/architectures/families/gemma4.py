"""Gemma 4: two head sizes, layers that share KV caches, per-layer embeddings, and experts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf
from skainet.architectures.config import MAX_HEAD_DIM
from skainet.architectures.families import gemma
from skainet.architectures.family import Family, Outputs
from skainet.architectures.hf import HFLayout
from skainet.graph import Value, ops
from skainet.tensors import PackedTensor

VERSION = 4


def forward(net: Network) -> Outputs:
    net.weights.require("rope_freqs.weight")  # says which pairs the full layers' RoPE leaves alone
    hp = DecoderHParams(net, gemma.ACTIVATION, gemma.WINDOW_PERIOD[VERSION])
    layers = attention_layers(net, hp)
    input_size = net.config["embedding_length_per_layer_input"].count(default=0)

    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width, scale=hp.width**0.5)
    layer_inputs = per_layer_inputs(net, x, hp, input_size) if input_size else None
    for i in hp.layers:
        x = decoder_layer(net, x, hp, i, layers[i], layer_inputs)
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    softcap = net.config["final_logit_softcapping"].number(default=0)
    return Outputs(x, blocks.lm_head(net, x, table, softcap))


def decoder_layer(
    net: Network,
    x: Value,
    hp: DecoderHParams,
    i: int,
    attention_layer: "AttentionLayer",
    layer_inputs: Value | None = None,
) -> Value:
    """One layer, which Gemma 4's assistant uses too."""
    blk = f"blk.{i}"
    h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
    h = attention(net, h, blk, attention_layer, hp.eps)
    x = net.add(x, blocks.rms_norm(net, h, f"{blk}.post_attention_norm", hp.eps))

    h = blocks.rms_norm(net, x, f"{blk}.ffn_norm", hp.eps)
    h = blocks.gated_mlp(net, h, blk, hp.ffn_size(i), hp.activation)
    if net.config["expert_count"].count(default=0):  # the experts run beside the MLP
        sparse = experts(net, x, hp, i)
        h = blocks.rms_norm(net, h, f"{blk}.post_ffw_norm_1", hp.eps)
        h = net.add(h, blocks.rms_norm(net, sparse, f"{blk}.post_ffw_norm_2", hp.eps))
    x = net.add(x, blocks.rms_norm(net, h, f"{blk}.post_ffw_norm", hp.eps))

    if layer_inputs:  # the per-layer input, gated by the hidden state
        input_size = layer_inputs.width // hp.n_layers
        own_input = net.slice(layer_inputs, i * input_size, input_size)
        gate = blocks.linear(net, x, f"{blk}.inp_gate", input_size)
        h = blocks.gated(net, gate, own_input, hp.activation)
        h = blocks.linear(net, h, f"{blk}.proj", hp.width)
        x = net.add(x, blocks.rms_norm(net, h, f"{blk}.post_norm", hp.eps))
    return net.affine(x, weight=blocks.repeated(net, f"{blk}.layer_output_scale.weight", x.width))


def per_layer_inputs(net: Network, x: Value, hp: DecoderHParams, size: int) -> Value:
    """A small input for each layer, side by side: a projection of x plus a second embedding."""
    total = size * hp.n_layers
    table = net.weights.matrix("per_layer_token_embd.weight", hp.n_vocab, total)
    projected = blocks.linear(net, net.affine(x, hp.width**-0.5), "per_layer_model_proj", total)
    projected = blocks.rms_norm(net, projected, "per_layer_proj_norm", hp.eps, size)
    embedded = net.affine(net.embed(table), size**0.5)
    return net.affine(net.add(projected, embedded), 0.5**0.5)


@dataclass(frozen=True)
class AttentionLayer:
    """What differs between the attention of one layer and another's."""

    op: ops.Attention
    rope: ops.Rope
    keys_are_values: bool
    """Whether the K matrix serves as the V matrix too."""
    shares_cache: bool = False
    """Whether the layer has no keys or values, and reads the KV cache of an earlier one."""


def attention(net: Network, x: Value, blk: str, layer: AttentionLayer, eps: float) -> Value:
    """Attention with a norm on each head of q, k and v, in any of a layer's three forms."""
    op, head_dim = layer.op, layer.op.cache.head_dim

    def norm_and_rope(heads: Value, norm: str) -> Value:
        return net.rope(blocks.rms_norm(net, heads, f"{blk}.{norm}", eps, head_dim), layer.rope)

    if layer.shares_cache:
        for unused in ("k", "v", "k_norm"):
            net.weights.skip(f"{blk}.attn_{unused}.weight")
        q = blocks.linear(net, x, f"{blk}.attn_q", op.n_heads * head_dim)
        y = net.attention(op, norm_and_rope(q, "attn_q_norm"))
    else:
        if layer.keys_are_values:
            q = blocks.linear(net, x, f"{blk}.attn_q", op.n_heads * head_dim)
            k = v = blocks.linear(net, x, f"{blk}.attn_k", op.cache.n_kv_heads * head_dim)
        else:
            q, k, v = blocks.qkv(net, x, blk, op)
        v = net.rms_norm(v, None, eps, head_dim)
        y = net.attention(op, norm_and_rope(q, "attn_q_norm"), norm_and_rope(k, "attn_k_norm"), v)
    return blocks.linear(net, y, f"{blk}.attn_output", x.width)


def attention_layers(net: Network, hp: DecoderHParams) -> list[AttentionLayer]:
    """Each layer's attention. Sliding and full layers differ in RoPE and head size.

    The last layers share the cache of the last layer of their kind that has its own.
    """
    n_shared = net.config["attention.shared_kv_layers"]
    owners = range(hp.n_layers - n_shared.count(0))
    last_owner = {hp.is_sliding[i]: i for i in owners}
    if last_owner.keys() != set(hp.is_sliding):
        n_shared.reject("small enough to leave caches to share")
    # Full layers may have no V matrix, which published GGUFs say only by leaving it out.
    full = [f"blk.{i}" for i in owners if not hp.is_sliding[i]]
    has_v = any(f"{blk}.attn_{part}.weight" in net.weights for blk in full for part in ("v", "qkv"))
    k_eq_v = net.config["attention.k_eq_v"].flag(not has_v)

    # A picture's rows see each other in the sliding layers, but not in the small models. Published
    # GGUFs have no key for it, so those are known by their per-layer inputs.
    is_small = net.config["embedding_length_per_layer_input"].count(0) > 0
    sees_ahead = net.config["attention.bidirectional_vision"].flag(not is_small)

    local_rope = gemma.local_rope(net, hp)
    layers: list[AttentionLayer] = []
    for i in hp.layers:
        is_sliding = hp.is_sliding[i]
        if i in owners:
            rope = local_rope if is_sliding else hp.rope
            op = hp.attention(i, head_dim=rope.head_dim, default_scale=1.0)
            op = replace(op, sees_ahead=sees_ahead and is_sliding)
            layers.append(AttentionLayer(op, rope, keys_are_values=k_eq_v and not is_sliding))
        else:
            layers.append(replace(layers[last_owner[is_sliding]], shares_cache=True))
    return layers


def experts(net: Network, x: Value, hp: DecoderHParams, i: int) -> Value:
    """The mixture of experts. The router and the experts each have their own norm of x."""
    blk, sizes = f"blk.{i}", hp.experts(i)
    h = net.rms_norm(x, net.weights.tensor(f"{blk}.ffn_gate_inp.scale", hp.width), hp.eps)
    scores = blocks.router(net, net.affine(h, hp.width**-0.5), blk, sizes.count)
    scales = net.weights.tensor(f"{blk}.ffn_down_exps.scale", sizes.count)
    h = blocks.rms_norm(net, x, f"{blk}.pre_ffw_norm_2", hp.eps)
    return blocks.routed_experts(net, h, scores, blk, sizes, hp.activation, scales)


# How transformers and GGUF store it.


def translate(config: ConfigValue) -> dict[str, Any]:
    head_dim, n_kv_heads = _full_layer_heads(config)
    unscaled = PackedTensor.from_array(np.ones(-(-head_dim // 2)), "rope_freqs")
    rope = {"rope_freqs.weight": unscaled} | gemma.two_ropes_keys(config, head_dim)
    keys = gemma.shared_keys(config, VERSION, rope)
    n_layers, n_shared = keys["block_count"], config["num_kv_shared_layers"].count(0)
    is_sliding = [*keys["attention.sliding_window_pattern"][:-1], False]
    sliding_head_dim, n_sliding_kv_heads = hf.head_dim(config), keys["attention.head_count_kv"]
    size, widening = keys["feed_forward_length"], 1 + config["use_double_wide_mlp"].flag(False)
    keys |= {
        "attention.sliding_window": config["sliding_window"].count(),
        "attention.sliding_window_pattern": is_sliding,
        "attention.shared_kv_layers": n_shared,
        "attention.bidirectional_vision": config["use_bidirectional_attention"].value == "vision",
        "attention.k_eq_v": config["attention_k_eq_v"].flag(False),
        "attention.key_length": head_dim,
        "attention.value_length": head_dim,
        "attention.key_length_swa": sliding_head_dim,
        "attention.value_length_swa": sliding_head_dim,
        "rope.dimension_count_swa": sliding_head_dim,
        "attention.head_count_kv": [
            n_sliding_kv_heads if sliding else n_kv_heads.count(n_sliding_kv_heads)
            for sliding in is_sliding
        ],
        "feed_forward_length": [
            size if i < n_layers - n_shared else size * widening for i in range(n_layers)
        ],
        "embedding_length_per_layer_input": config["hidden_size_per_layer_input"].count(0),
    }
    return keys | hf.expert_keys(config) if config["enable_moe_block"].flag(False) else keys


def _full_layer_heads(config: ConfigValue) -> tuple[int, ConfigValue]:
    """The head size and the KV heads of the layers with full attention, in either spelling."""
    head_dim, n_kv_heads = config["global_head_dim"], config["num_global_key_value_heads"]
    overrides = config["per_layer_config"]
    if isinstance(overrides.value, Mapping):
        last = overrides[max(overrides.value, key=lambda layer: layer.zfill(9), default="")]
        head_dim = last["head_dim"].otherwise(config["head_dim"])
        n_kv_heads = last["num_key_value_heads"]
    elif not config["attention_k_eq_v"].flag(False):
        n_kv_heads = config["num_key_value_heads"]
    return head_dim.count(512, most=MAX_HEAD_DIM), n_kv_heads


HF = HFLayout(
    model_types=["gemma4_text", "gemma4"],
    defaults={
        **gemma.HF_DEFAULTS,
        "hidden_size_per_layer_input": 256,
        "num_hidden_layers": 30,
        "query_pre_attn_scalar": 1,
        "rope_parameters": {
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}
        },
        "rope_theta": 1e6,
        "sliding_window": 512,
        "vocab_size": 262144,
    },
    translate=translate,
    tensor_names={
        **gemma.HF_NAMES,
        "per_layer_token_embd": "embed_tokens_per_layer",
        "per_layer_model_proj": "per_layer_model_projection",
        "per_layer_proj_norm": "per_layer_projection_norm",
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
        "post_norm": "post_per_layer_input_norm",
        "layer_output_scale.weight": "layer_scalar",
        "ffn_gate_inp": "router.proj",
        "ffn_gate_inp.scale": "router.scale",
        "ffn_gate_up_exps.weight": "experts.gate_up_proj",
        "ffn_down_exps.weight": "experts.down_proj",
        "ffn_down_exps.scale": "router.per_expert_scale",
        "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
        "post_ffw_norm_1": "post_feedforward_layernorm_1",
        "post_ffw_norm_2": "post_feedforward_layernorm_2",
    },
)
UNIFIED = replace(  # the 12B, which has no per-layer inputs
    HF,
    model_types=["gemma4_unified_text", "gemma4_unified"],
    defaults={
        **HF.defaults,
        "max_position_embeddings": 262144,
        "sliding_window": 1024,
        "use_bidirectional_attention": "vision",
    },
    translate=lambda config: translate(config) | {"embedding_length_per_layer_input": 0},
)
GGUF = replace(gemma.GEMMA3_GGUF, implied_keys=gemma.ollama_keys)
FAMILIES = [Family("gemma4", forward, [HF, UNIFIED], GGUF)]
