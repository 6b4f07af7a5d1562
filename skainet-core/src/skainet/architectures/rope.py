"""Rotary positions and their scalings: from config.json to GGUF's keys, and from those to an op."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skainet.architectures.settings import MAX_COUNT, MAX_HEAD_DIM, Setting
from skainet.architectures.weights import Weights
from skainet.graph import ops
from skainet.tensors import PackedTensor

Pairing = Literal["neighbours", "halves"]

_STILL = 1e30  # GGUF's divisor for a pair that does not turn
_ORIGINAL_CONTEXT = "rope.scaling.original_context_length"


def _frequencies(base: float, n_turned: int) -> NDArray[np.float64]:
    return np.power(base, -np.arange(0, n_turned, 2, dtype=np.float64) / n_turned)


def _yarn_scale(factor: float, strength: float = 1.0) -> float:
    return 1 + 0.1 * strength * math.log(max(factor, 1))


def plain_rope(base: float, head_dim: int, pairing: Pairing) -> ops.Rope:
    frequencies = PackedTensor.from_array(_frequencies(base, head_dim), "rope")
    return ops.Rope(frequencies, head_dim, pairing)


def scaled_rope(
    settings: Setting, weights: Weights, head_dim: int, pairing: Pairing, *, long: bool
) -> ops.Rope:
    """The RoPE that a model's settings and tensors describe."""
    n_turned = even_size(settings["rope.dimension_count"], head_dim, most=head_dim)
    base = settings["rope.freq_base"].number(10000.0)
    frequencies = _frequencies(base, n_turned)
    scale = settings["rope.scaling.attn_factor"].number(1.0)
    kind = settings["rope.scaling.type"].choice(("none", "linear", "yarn", "longrope"), "linear")
    factor = settings["rope.scaling.factor"].otherwise(settings["rope.scale_linear"]).number(0) or 1
    if kind == "linear":
        frequencies /= factor
    elif kind == "yarn":
        slowed = _yarn_ramp(settings, base, n_turned)
        frequencies *= 1 - slowed + slowed / factor
        scale *= settings["rope.scaling.yarn_attn_factor"].number(_yarn_scale(factor))
    elif kind == "longrope":
        weights.expect("rope_factors_long.weight")

    divisors = _divisors(weights, len(frequencies), long=long)
    tensor = divisors.adapted("divisors to frequencies", lambda d: (d < _STILL) * frequencies / d)
    return ops.Rope(tensor, head_dim, pairing, scale)


def even_size(stated: Setting, default: int, most: int = MAX_HEAD_DIM) -> int:
    """A number of columns to turn."""
    size = stated.count(default, most)
    if size % 2:
        Setting(size, stated.origin, stated.key).reject("even, as RoPE turns pairs")
    return size


def contexts(settings: Setting, weights: Weights) -> tuple[int, int]:
    """The longest context, and the default one: the longest that LongRoPE's short factors serve."""
    longest = settings["context_length"].count()
    original = settings[_ORIGINAL_CONTEXT].count(longest)
    if settings["rope.scaling.type"].value == "yarn":
        extended = int(original * settings["rope.scaling.factor"].number(1.0))
        longest = max(longest, min(extended, MAX_COUNT))
    return longest, min(original, longest) if weights.has("rope_factors_long.weight") else longest


def _divisors(weights: Weights, n_pairs: int, *, long: bool) -> PackedTensor:
    if weights.has("rope_factors_long.weight") or weights.has("rope_factors_short.weight"):
        for_short = weights.tensor("rope_factors_short.weight", n_pairs)
        for_long = weights.tensor("rope_factors_long.weight", n_pairs)
        return for_long if long else for_short
    if weights.has("rope_freqs.weight"):
        return weights.tensor("rope_freqs.weight", n_pairs)
    return PackedTensor.from_array(np.ones(n_pairs), "rope")


def _yarn_ramp(settings: Setting, base: float, n_turned: int) -> NDArray[np.float64]:
    """For each pair: 0 if it turns often within the original context, up to 1 if it seldom does."""
    original = settings[_ORIGINAL_CONTEXT].otherwise(settings["context_length"]).count()
    if base <= 1:
        settings["rope.freq_base"].reject("above 1")

    def pair_with(turns: float) -> float:
        return n_turned * math.log(original / (2 * math.pi * turns)) / (2 * math.log(base))

    first = pair_with(settings["rope.scaling.yarn_beta_fast"].number(32.0))
    last = pair_with(settings["rope.scaling.yarn_beta_slow"].number(1.0))
    if settings["rope.scaling.yarn_truncate"].flag(True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, n_turned - 1)
    return np.clip((np.arange(n_turned // 2) - first) / (last - first or 0.001), 0.0, 1.0)


def hf_parameters(config: Setting) -> Setting:
    """A config's table of RoPE settings, in its older or its newer spelling."""
    return config["rope_scaling" if config["rope_scaling"].value else "rope_parameters"]


def partly_turned(config: Setting, head_dim: int) -> int:
    """How many columns of a head turn, in a family that lets its config choose."""
    share = hf_parameters(config)["partial_rotary_factor"].otherwise(
        config["partial_rotary_factor"]
    )
    if share.number(1.0) > 1 or head_dim * share.number(1.0) < 2:
        share.reject("a share of the head that holds at least one pair")
    return int(head_dim * share.number(1.0))


def translate_rope(config: Setting, rope: Setting, n_turned: int) -> dict[str, Any]:
    """GGUF's keys and tensors for `rope`, a table of RoPE settings in `config`."""
    base = rope["rope_theta"].otherwise(config["rope_theta"]).number(10000.0)
    kind = rope["rope_type"].otherwise(rope["type"]).choice(_SCALINGS, "default")
    scaling = _SCALINGS[kind](config, rope, _frequencies(base, n_turned))
    return {"rope.freq_base": base, "rope.dimension_count": n_turned, **scaling}


def _original_context(config: Setting, rope: Setting) -> int:
    key = "original_max_position_embeddings"
    return config[key].otherwise(rope[key]).otherwise(config["max_position_embeddings"]).count()


def _extension(config: Setting, rope: Setting) -> float:
    implied = config["max_position_embeddings"].count() / _original_context(config, rope)
    return rope["factor"].number(implied)


def _tensor(name: str, values: ArrayLike) -> dict[str, Any]:
    return {f"{name}.weight": PackedTensor.from_array(values, name)}


def _unscaled(config: Setting, rope: Setting, frequencies: NDArray[Any]) -> dict[str, Any]:
    return {}


def _linear(config: Setting, rope: Setting, frequencies: NDArray[Any]) -> dict[str, Any]:
    return {"rope.scaling.type": "linear", "rope.scaling.factor": rope["factor"].number()}


def _llama3(config: Setting, rope: Setting, frequencies: NDArray[Any]) -> dict[str, Any]:
    turns = frequencies * _original_context(config, rope) / (2 * math.pi)
    bounds = rope["low_freq_factor"].number(), rope["high_freq_factor"].number()
    return _tensor("rope_freqs", 1 / np.interp(turns, bounds, (1 / rope["factor"].number(), 1)))


def _proportional(config: Setting, rope: Setting, frequencies: NDArray[Any]) -> dict[str, Any]:
    n_pairs = len(frequencies)
    turns = np.arange(n_pairs) < int(n_pairs * rope["partial_rotary_factor"].number(1.0))
    return _tensor("rope_freqs", np.where(turns, rope["factor"].number(1.0), _STILL))


def _yarn(config: Setting, rope: Setting, frequencies: NDArray[Any]) -> dict[str, Any]:
    factor = _extension(config, rope)
    scale = implied = _yarn_scale(factor)
    if all(strengths := (rope["mscale"].number(0), rope["mscale_all_dim"].number(0))):
        scale = _yarn_scale(factor, strengths[0]) / _yarn_scale(factor, strengths[1])
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        _ORIGINAL_CONTEXT: _original_context(config, rope),
        "rope.scaling.attn_factor": rope["attention_factor"].number(scale) / implied,
        "rope.scaling.yarn_beta_fast": rope["beta_fast"].number(32.0),
        "rope.scaling.yarn_beta_slow": rope["beta_slow"].number(1.0),
        "rope.scaling.yarn_truncate": rope["truncate"].flag(True),
    }


def _longrope(config: Setting, rope: Setting, frequencies: NDArray[Any]) -> dict[str, Any]:
    original = _original_context(config, rope)
    scale = math.sqrt(1 + math.log(max(_extension(config, rope), 1), max(original, 2)))
    keys = {
        "rope.scaling.type": "longrope",
        _ORIGINAL_CONTEXT: original,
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
