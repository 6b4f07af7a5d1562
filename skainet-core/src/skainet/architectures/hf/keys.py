"""Translates the usual parts of config.json to GGUF's keys, without the architecture's prefix."""

from typing import Any

from skainet.architectures.config import MAX_LAYERS, ConfigValue
from skainet.architectures.hf.rope import rope_keys, rope_parameters
from skainet.architectures.hparams import ACTIVATIONS, SIGMOID_GATING, head_size


def model_classes(config: ConfigValue) -> list[str]:
    """The classes of transformers that a config names, such as "LlamaForCausalLM"."""
    classes = config["architectures"].value
    return list(map(str, classes)) if isinstance(classes, list) else []


def head_dim(config: ConfigValue) -> int:
    """The size of an attention head."""
    width, n_heads = config["hidden_size"].count(), config["num_attention_heads"].count()
    return head_size(config["head_dim"], width, n_heads)


def model_keys(
    config: ConfigValue, activation: str, ffn: dict[str, Any] | None = None
) -> dict[str, Any]:
    """The keys of any transformer.

    `activation` applies if the config names none. `ffn` replaces the key for the MLP's size.
    """
    stated = config["hidden_activation"].otherwise(config["hidden_act"])
    return {
        "vocab_size": config["vocab_size"].count(),
        "context_length": config["max_position_embeddings"].count(),
        "block_count": config["num_hidden_layers"].count(most=MAX_LAYERS),
        "embedding_length": config["hidden_size"].count(),
        "hidden_activation": stated.choice(ACTIVATIONS, activation),
        "attention.head_count": config["num_attention_heads"].count(),
        "attention.key_length": head_dim(config),
        "attention.value_length": head_dim(config),
        **(ffn or {"feed_forward_length": config["intermediate_size"].count()}),
    }


def decoder_keys(
    config: ConfigValue,
    activation: str = "silu",
    ffn: dict[str, Any] | None = None,
    rope: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """The keys of a decoder like Llama: `model_keys` and more. `rope` replaces RoPE's keys."""
    keys = model_keys(config, activation, ffn)
    n_kv_heads = config["num_key_value_heads"].count(keys["attention.head_count"])
    eps = config["norm_eps"].otherwise(config["rms_norm_eps"]).number(1e-6)
    keys |= {"attention.head_count_kv": n_kv_heads, "attention.layer_norm_rms_epsilon": eps}
    if not config["is_causal"].flag(True):
        keys["attention.causal"] = False
    return keys | (rope or rope_keys(config, rope_parameters(config), head_dim(config)))


def layers_of_type(config: ConfigValue, kind: str, default: list[bool]) -> list[bool]:
    """Which of a config's `layer_types` are `kind`, the others being full attention."""
    if not config["layer_types"].given:
        return default
    types = config["layer_types"].items(len(default))
    return [entry.choice((kind, "full_attention")) == kind for entry in types]


def window_keys(config: ConfigValue, default: list[bool]) -> dict[str, Any]:
    """The keys of a sliding window. `default` says which layers have it, without `layer_types`."""
    return {
        "attention.sliding_window": config["sliding_window"].count(0),
        "attention.sliding_window_pattern": layers_of_type(config, "sliding_attention", default),
    }


def expert_keys(config: ConfigValue) -> dict[str, Any]:
    """The keys of a mixture of experts."""
    n_chosen = config["num_experts_per_tok"].otherwise(config["top_k_experts"])
    size = config["moe_intermediate_size"].otherwise(config["intermediate_size"])
    stated = config["num_experts"].otherwise(config["num_local_experts"])
    count = stated.otherwise(config["n_routed_experts"]).count()
    return {
        "expert_count": count,
        "expert_used_count": n_chosen.count(most=count),
        "expert_feed_forward_length": size.count(),
    }


def sigmoid_expert_keys(config: ConfigValue) -> dict[str, Any]:
    """The keys of a mixture of experts whose router is a sigmoid."""
    return expert_keys(config) | {
        "expert_gating_func": SIGMOID_GATING,
        "expert_weights_norm": config["norm_topk_prob"].flag(True),
        "expert_weights_scale": config["routed_scaling_factor"].number(1.0),
    }
