"""ModernBERT: a pre-norm encoder with RoPE and GeGLU, and a window both ways in most layers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from skainet.architectures import ConfigValue, HParams, Network, blocks, hf
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.hparams import reach_of
from skainet.architectures.pooling import HEAD_ACTIVATIONS, POOLING_TYPES, read_pooling
from skainet.architectures.rope import plain_rope, rotary_size
from skainet.graph import Value

_ACTIVATION = "gelu"
_WINDOW_PERIOD = 3
_FULL_BASE, _SLIDING_BASE = 160_000.0, 10_000.0


def forward(net: Network) -> Outputs:
    config, hp = net.config, HParams(net, _ACTIVATION)
    eps = config["attention.layer_norm_epsilon"].number()
    ffn_size = config["feed_forward_length"].count()
    head_dim = rotary_size(config["attention.key_length"], hp.head_dim)
    full = hp.encoder_attention()
    sliding = replace(full, reach=reach_of(config["attention.sliding_window"].count(0)))
    full_rope = plain_rope(net, config["rope.freq_base"].number(_FULL_BASE), head_dim)
    sliding_rope = plain_rope(net, config["rope.freq_base_swa"].number(_SLIDING_BASE), head_dim)
    net.weights.require("cls.weight", "cls.norm.weight", "cls.output.bias")  # of a reranker

    def norm(x: Value, name: str) -> Value:
        return blocks.layer_norm(net, x, name, eps, has_bias=net.weights.has(f"{name}.bias"))

    x = net.embed(net.weights.matrix("token_embd.weight", hp.n_vocab, hp.width))
    x = norm(x, "token_embd_norm")
    for i, is_sliding in enumerate(sliding_layers(config, hp.n_layers)):
        blk = f"blk.{i}"
        op, rope = (sliding, sliding_rope) if is_sliding else (full, full_rope)
        h = norm(x, f"{blk}.attn_norm") if i else x
        x = net.add(x, blocks.self_attention(net, h, blk, op, rope))
        h = norm(x, f"{blk}.ffn_norm")
        gate, up = blocks.fused_linears(net, h, f"{blk}.ffn_up", ffn_size, ffn_size)
        h = blocks.gated(net, gate, up, hp.activation)
        x = net.add(x, blocks.linear(net, h, f"{blk}.ffn_down", hp.width))
    return Outputs(norm(x, "output_norm"), pooling=read_pooling(net, for_classifier="mean"))


def sliding_layers(config: ConfigValue, n_layers: int) -> list[bool]:
    """Which layers have the window. GGUF lists them, or gives a period."""
    pattern = config["attention.sliding_window_pattern"]
    if isinstance(pattern.value, list | tuple):
        return [entry.flag() for entry in pattern.items(n_layers)]
    return _all_but_first_of(pattern.count(_WINDOW_PERIOD), n_layers)


def _all_but_first_of(period: int, n_layers: int) -> list[bool]:
    return [i % period != 0 for i in range(n_layers)]


# How transformers and GGUF store it.


def translate(config: ConfigValue) -> dict[str, Any]:
    keys = hf.model_keys(config, _ACTIVATION)
    period = config["global_attn_every_n_layers"].count(_WINDOW_PERIOD)
    usual = _all_but_first_of(period, keys["block_count"])
    by_mean = config["classifier_pooling"].choice(("cls", "mean"), "cls") == "mean"
    return keys | {
        "attention.causal": False,
        "attention.layer_norm_epsilon": config["norm_eps"].number(1e-5),
        "attention.sliding_window": config["local_attention"].count(128),
        "attention.sliding_window_pattern": hf.layers_of_type(config, "sliding_attention", usual),
        "rope.freq_base": _rope_base(config, "full_attention", "global_rope_theta", _FULL_BASE),
        "rope.freq_base_swa": _rope_base(
            config, "sliding_attention", "local_rope_theta", _SLIDING_BASE
        ),
        "classifier.pooling_type": POOLING_TYPES["mean" if by_mean else "cls"],
        "classifier.activation": config["classifier_activation"].choice(HEAD_ACTIVATIONS, "gelu"),
        **hf.pooling_keys(config, keys["context_length"]),
    }


def _rope_base(config: ConfigValue, layer_type: str, older_key: str, default: float) -> float:
    rope = config["rope_parameters"][layer_type]
    config["rope_scaling"]["rope_type"].otherwise(rope["rope_type"]).choice(["default"], "default")
    return rope["rope_theta"].otherwise(config[older_key]).number(default)


_BIASES = {
    "norm_bias": ("token_embd_norm", "attn_norm", "ffn_norm", "output_norm", "cls.norm"),
    "attention_bias": ("attn_qkv", "attn_output"),
    "mlp_bias": ("ffn_up", "ffn_down"),
    "classifier_bias": ("cls",),
}


def biases(config: ConfigValue) -> set[str]:
    return {f"{name}.bias" for key in _BIASES if config[key].flag(False) for name in _BIASES[key]}


def implied_keys(stated: Mapping[str, Any]) -> dict[str, Any]:
    """The norms' epsilon, which llama.cpp's converter files under RMSNorm's key."""
    return {"attention.layer_norm_epsilon": stated.get("attention.layer_norm_rms_epsilon")}


HF = HFLayout(
    model_types=["modernbert"],
    defaults={"max_position_embeddings": 8192},
    translate=translate,
    tensor_names={
        "token_embd": "embeddings.tok_embeddings",
        "token_embd_norm": "embeddings.norm",
        "attn_qkv": "attn.Wqkv",
        "attn_output": "attn.Wo",
        "ffn_norm": "mlp_norm",
        "ffn_up": "mlp.Wi",
        "ffn_down": "mlp.Wo",
        "output_norm": "final_norm",
        "cls": "head.dense",
        "cls.norm": "head.norm",
        "cls.output": "classifier",
    },
    optional_tensors=biases,
    ignored_tensors=r"decoder\.",
)
GGUF = GGUFLayout(defaults={"classifier.activation": "gelu"}, implied_keys=implied_keys)
FAMILIES = [Family("modern-bert", forward, [HF], GGUF)]
