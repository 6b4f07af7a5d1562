"""Phi-3, 3.5 and 4: fused projections, and a RoPE that may cover only part of a head."""

from dataclasses import replace
from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf
from skainet.architectures.family import Family, Outputs
from skainet.architectures.hf import HFLayout
from skainet.graph import Value


def forward(net: Network) -> Outputs:
    hp = DecoderHParams(net)
    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width)
    for i in hp.layers:
        x = net.add(x, attention(net, blocks.rms_norm(net, x, f"blk.{i}.attn_norm", hp.eps), hp, i))
        x = net.add(x, mlp(net, blocks.rms_norm(net, x, f"blk.{i}.ffn_norm", hp.eps), hp, i))
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    return Outputs(x, blocks.lm_head(net, x, table))


def attention(net: Network, x: Value, hp: DecoderHParams, i: int) -> Value:
    op = hp.attention(i)
    q_size, kv_size = hp.n_heads * hp.head_dim, op.cache.n_kv_heads * hp.head_dim
    q, k, v = blocks.fused_linears(net, x, f"blk.{i}.attn_qkv", q_size, kv_size, kv_size)
    y = net.attention(op, net.rope(q, hp.rope), net.rope(k, hp.rope), v)
    return blocks.linear(net, y, f"blk.{i}.attn_output", hp.width)


def mlp(net: Network, x: Value, hp: DecoderHParams, i: int) -> Value:
    gate, up = blocks.fused_linears(net, x, f"blk.{i}.ffn_up", hp.ffn_size(i), hp.ffn_size(i))
    h = blocks.gated(net, gate, up, hp.activation)
    return blocks.linear(net, h, f"blk.{i}.ffn_down", hp.width)


# How transformers and GGUF store it.


def translate(config: ConfigValue) -> dict[str, Any]:
    parameters = hf.rope_parameters(config)
    if parameters["rope_type"].otherwise(parameters["type"]).value in ("su", "yarn"):
        # The first releases called LongRoPE by these names.
        parameters = replace(parameters, value={**parameters.value, "rope_type": "longrope"})
    rope = hf.rope_keys(config, parameters, hf.partial_rotary_dims(config, hf.head_dim(config)))
    keys = hf.decoder_keys(config, rope=rope)
    return keys | hf.window_keys(config, [True] * keys["block_count"])


HF = HFLayout(
    model_types=["phi3"],
    defaults={"max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
    translate=translate,
    tensor_names={
        **hf.DECODER_NAMES,
        "attn_qkv": "self_attn.qkv_proj",
        "ffn_up": "mlp.gate_up_proj",
    },
)
FAMILIES = [Family("phi3", forward, [HF])]
