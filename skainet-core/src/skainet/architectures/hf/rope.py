"""Translates the RoPE parameters of config.json to GGUF's keys and tensors."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skainet.architectures.config import ConfigValue
from skainet.architectures.rope import NO_ROTATION, ORIGINAL_CONTEXT, base_frequencies, yarn_scale
from skainet.tensors import PackedTensor


def rope_parameters(config: ConfigValue) -> ConfigValue:
    """A config's table of RoPE settings, in its older or its newer spelling."""
    return config["rope_scaling" if config["rope_scaling"].value else "rope_parameters"]


def partial_rotary_dims(config: ConfigValue, head_dim: int) -> int:
    """The rotary dimensions of a head, in a family that honours `partial_rotary_factor`."""
    share = rope_parameters(config)["partial_rotary_factor"].otherwise(
        config["partial_rotary_factor"]
    )
    if share.number(1.0) > 1 or head_dim * share.number(1.0) < 2:
        share.reject("a share of the head that holds at least one pair")
    return int(head_dim * share.number(1.0))


def rope_keys(config: ConfigValue, rope: ConfigValue, rotary_dims: int) -> dict[str, Any]:
    """GGUF's keys and tensors for `rope`, a table of RoPE settings in `config`."""
    base = rope["rope_theta"].otherwise(config["rope_theta"]).number(10000.0)
    kind = rope["rope_type"].otherwise(rope["type"]).choice(_SCALINGS, "default")
    scaling = _SCALINGS[kind](config, rope, base_frequencies(base, rotary_dims))
    return {"rope.freq_base": base, "rope.dimension_count": rotary_dims, **scaling}


def _original_context(config: ConfigValue, rope: ConfigValue) -> int:
    key = "original_max_position_embeddings"
    return config[key].otherwise(rope[key]).otherwise(config["max_position_embeddings"]).count()


def _extension(config: ConfigValue, rope: ConfigValue) -> float:
    implied = config["max_position_embeddings"].count() / _original_context(config, rope)
    return rope["factor"].number(implied)


def _tensor(name: str, values: ArrayLike) -> dict[str, Any]:
    return {f"{name}.weight": PackedTensor.from_array(values, name)}


def _unscaled(config: ConfigValue, rope: ConfigValue, frequencies: NDArray[Any]) -> dict[str, Any]:
    return {}


def _linear(config: ConfigValue, rope: ConfigValue, frequencies: NDArray[Any]) -> dict[str, Any]:
    return {"rope.scaling.type": "linear", "rope.scaling.factor": rope["factor"].number()}


def _llama3(config: ConfigValue, rope: ConfigValue, frequencies: NDArray[Any]) -> dict[str, Any]:
    rotations = frequencies * _original_context(config, rope) / (2 * math.pi)
    bounds = rope["low_freq_factor"].number(), rope["high_freq_factor"].number()
    return _tensor("rope_freqs", 1 / np.interp(rotations, bounds, (1 / rope["factor"].number(), 1)))


def _proportional(
    config: ConfigValue, rope: ConfigValue, frequencies: NDArray[Any]
) -> dict[str, Any]:
    n_pairs = len(frequencies)
    is_rotated = np.arange(n_pairs) < int(n_pairs * rope["partial_rotary_factor"].number(1.0))
    return _tensor("rope_freqs", np.where(is_rotated, rope["factor"].number(1.0), NO_ROTATION))


def _yarn(config: ConfigValue, rope: ConfigValue, frequencies: NDArray[Any]) -> dict[str, Any]:
    factor = _extension(config, rope)
    scale = implied = yarn_scale(factor)
    if all(strengths := (rope["mscale"].number(0), rope["mscale_all_dim"].number(0))):
        scale = yarn_scale(factor, strengths[0]) / yarn_scale(factor, strengths[1])
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        ORIGINAL_CONTEXT: _original_context(config, rope),
        "rope.scaling.attn_factor": rope["attention_factor"].number(scale) / implied,
        "rope.scaling.yarn_beta_fast": rope["beta_fast"].number(32.0),
        "rope.scaling.yarn_beta_slow": rope["beta_slow"].number(1.0),
        "rope.scaling.yarn_truncate": rope["truncate"].flag(True),
    }


def _longrope(config: ConfigValue, rope: ConfigValue, frequencies: NDArray[Any]) -> dict[str, Any]:
    original = _original_context(config, rope)
    scale = math.sqrt(1 + math.log(max(_extension(config, rope), 1), max(original, 2)))
    keys = {
        "rope.scaling.type": "longrope",
        ORIGINAL_CONTEXT: original,
        "rope.scaling.attn_factor": rope["attention_factor"].number(scale),
    }
    for length in ("short", "long"):
        factors = rope[f"{length}_factor"].items(len(frequencies))
        keys |= _tensor(f"rope_factors_{length}", [factor.number() for factor in factors])
    return keys


_SCALINGS = {
    "default": _unscaled,
    "dynamic": _unscaled,  # it only begins beyond the trained context
    "linear": _linear,
    "llama3": _llama3,
    "proportional": _proportional,
    "yarn": _yarn,
    "longrope": _longrope,
}
