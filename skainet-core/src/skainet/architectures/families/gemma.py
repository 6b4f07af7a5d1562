"""Gemma 2 and 3: norms on both sides of each block, sliding windows in most layers, soft caps.

Gemma 3 adds a norm on each query and key head, and gives the sliding layers their own RoPE.
EmbeddingGemma is a Gemma 3 that attends in both directions.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.hparams import all_but_every
from skainet.architectures.rope import plain_rope, rotary_size
from skainet.graph import ops

ACTIVATION = "gelu_pytorch_tanh"
WINDOW_PERIOD = {2: 2, 3: 6, 4: 6}  # by version: every n-th layer has full attention
_LAYERS_OF_27B = {2: 46, 3: 62}


def forward(net: Network, version: int) -> Outputs:
    hp = DecoderHParams(net, ACTIVATION, WINDOW_PERIOD[version], may_look_ahead=version == 3)
    sliding_rope, qk_norm_eps = (local_rope(net, hp), hp.eps) if version == 3 else (hp.rope, None)
    # Published GGUFs omit the scale. The 27B models have their own, and are known by their depth.
    scale = (hp.width / hp.n_heads) ** -0.5 if hp.n_layers == _LAYERS_OF_27B[version] else None

    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width, scale=hp.width**0.5)
    for i in hp.layers:
        blk, op = f"blk.{i}", hp.attention(i, default_scale=scale)
        rope = sliding_rope if hp.is_sliding[i] else hp.rope
        h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        h = blocks.self_attention(net, h, blk, op, rope, qk_norm_eps)
        x = net.add(x, blocks.rms_norm(net, h, f"{blk}.post_attention_norm", hp.eps))
        h = blocks.rms_norm(net, x, f"{blk}.ffn_norm", hp.eps)
        h = blocks.gated_mlp(net, h, blk, hp.ffn_size(i), hp.activation)
        x = net.add(x, blocks.rms_norm(net, h, f"{blk}.post_ffw_norm", hp.eps))
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    softcap = net.config["final_logit_softcapping"].number(0)
    return Outputs(x, blocks.lm_head(net, x, table, softcap))


def local_rope(net: Network, hp: DecoderHParams) -> ops.Rope:
    """The RoPE of the sliding layers: unscaled, with its own base and head size."""
    head_dim = rotary_size(net.config["attention.key_length_swa"], hp.head_dim)
    return plain_rope(net, net.config["rope.freq_base_swa"].number(10000.0), head_dim)


# How transformers and GGUF store them.


def shared_keys(
    config: ConfigValue, version: int, rope: dict[str, Any] | None = None
) -> dict[str, Any]:
    """The keys of every Gemma."""
    keys = hf.decoder_keys(config, ACTIVATION, rope=rope)
    period = config["sliding_window_pattern"].count(WINDOW_PERIOD[version])
    return keys | {
        "attention.causal": config["use_bidirectional_attention"].value not in (True, "all"),
        "attention.scale": config["query_pre_attn_scalar"].number() ** -0.5,
        "final_logit_softcapping": config["final_logit_softcapping"].number(0),
        **hf.window_keys(config, all_but_every(period, keys["block_count"])),
    }


def gemma2_keys(config: ConfigValue) -> dict[str, Any]:
    cap = config["attn_logit_softcapping"].number(0)
    return shared_keys(config, 2) | {"attn_logit_softcapping": cap}


def gemma3_keys(config: ConfigValue) -> dict[str, Any]:
    return shared_keys(config, 3, two_ropes_keys(config, hf.head_dim(config)))


def two_ropes_keys(config: ConfigValue, head_dim: int) -> dict[str, Any]:
    """The keys of the full layers' RoPE, and the base of the sliding layers'."""
    local = config["rope_parameters"]["sliding_attention"]
    local["rope_type"].choice(["default"], "default")
    base = local["rope_theta"].otherwise(config["rope_local_base_freq"]).number(10000.0)
    full = config["rope_parameters"]["full_attention"].otherwise(config["rope_scaling"])
    return hf.rope_keys(config, full, head_dim) | {"rope.freq_base_swa": base}


def ollama_keys(stated: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that Ollama's files imply: they rename the RoPE bases, and omit the epsilon."""
    names = {
        "rope.global.freq_base": "rope.freq_base",
        "rope.local.freq_base": "rope.freq_base_swa",
    }
    keys = {key: stated[own] for own, key in names.items() if own in stated}
    return keys | {"attention.layer_norm_rms_epsilon": 1e-6} if keys else {}


def ollama_gemma3_keys(stated: Mapping[str, Any]) -> dict[str, Any]:
    """The same for Gemma 3. Its models with vision (4B, 12B, 27B) also omit their RoPE scaling."""
    if "mm.tokens_per_image" not in stated:
        return ollama_keys(stated)
    return ollama_keys(stated) | {
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 8.0,
    }


def gemma3_architecture(net: Network) -> str:
    return "gemma3" if net.config["attention.causal"].flag(True) else "gemma-embedding"


def gemma2_unexportable(net: Network) -> str | None:
    is_capped = all(net.config[key].number(0) for key in _GEMMA2_CAPS)
    return None if is_capped else "a Gemma 2 without soft caps"


_GEMMA2_CAPS = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
HF_DEFAULTS = {
    "head_dim": 256,
    "hidden_activation": ACTIVATION,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "max_position_embeddings": 131072,
    "num_attention_heads": 8,
    "num_hidden_layers": 26,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
HF_NAMES = hf.DECODER_NAMES | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
GEMMA2_HF = HFLayout(
    model_types=["gemma2"],
    defaults={**HF_DEFAULTS, **_GEMMA2_CAPS, "max_position_embeddings": 8192, "vocab_size": 256000},
    translate=gemma2_keys,
    tensor_names=HF_NAMES,
    adapt_tensor=hf.add_one_to_norms,
)
GEMMA2_GGUF = GGUFLayout(
    defaults={"attention.sliding_window": 4096, **_GEMMA2_CAPS}, unexportable=gemma2_unexportable
)
GEMMA3_HF = HFLayout(
    model_types=["gemma3_text", "gemma3"],
    defaults={**HF_DEFAULTS, "rope_theta": 1e6, "vocab_size": 262208},
    translate=gemma3_keys,
    tensor_names=HF_NAMES,
    adapt_tensor=hf.add_one_to_norms,
)
GEMMA3_GGUF = GGUFLayout(
    defaults={"rope.freq_base": 1e6},
    implied_keys=ollama_gemma3_keys,
    ignored_keys=["attn_logit_softcapping"],
)
EMBEDDING_GGUF = replace(
    GEMMA3_GGUF, defaults={**GEMMA3_GGUF.defaults, "attention.causal": False, "pooling_type": 1}
)
FAMILIES = [
    Family("gemma2", partial(forward, version=2), [GEMMA2_HF], GEMMA2_GGUF),
    Family(
        "gemma3",
        partial(forward, version=3),
        [GEMMA3_HF],
        replace(GEMMA3_GGUF, architecture=gemma3_architecture),
    ),
    Family("gemma-embedding", partial(forward, version=3), gguf=EMBEDDING_GGUF),
]
