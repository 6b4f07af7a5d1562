"""Builds RoPE ops, with their scalings, from GGUF's keys and tensors."""

import math

import numpy as np
from numpy.typing import NDArray

from skainet.architectures.config import MAX_COUNT, MAX_HEAD_DIM, ConfigValue
from skainet.architectures.network import Network
from skainet.architectures.weights import Weights
from skainet.graph import ops
from skainet.tensors import PackedTensor

NO_ROTATION = 1e30  # GGUF's divisor for a pair that is not rotated
ORIGINAL_CONTEXT = "rope.scaling.original_context_length"


def base_frequencies(base: float, rotary_dims: int) -> NDArray[np.float64]:
    """The unscaled angle per position of each pair of columns."""
    return np.power(base, -np.arange(0, rotary_dims, 2, dtype=np.float64) / rotary_dims)


def yarn_scale(factor: float, strength: float = 1.0) -> float:
    """YaRN's factor on queries and keys, for a context that is extended `factor` times."""
    return 1 + 0.1 * strength * math.log(max(factor, 1))


def plain_rope(net: Network, base: float, head_dim: int) -> ops.Rope:
    """An unscaled RoPE over whole heads."""
    frequencies = PackedTensor.from_array(base_frequencies(base, head_dim), "rope")
    return ops.Rope(frequencies, head_dim, net.rope_pairing)


def scaled_rope(net: Network, head_dim: int) -> ops.Rope:
    """The RoPE that a model's config and tensors describe."""
    config, weights = net.config, net.weights
    rotary_dims = rotary_size(config["rope.dimension_count"], head_dim, most=head_dim)
    base = config["rope.freq_base"].number(10000.0)
    frequencies = base_frequencies(base, rotary_dims)
    scale = config["rope.scaling.attn_factor"].number(1.0)
    kind = config["rope.scaling.type"].choice(("none", "linear", "yarn", "longrope"), "linear")
    factor = config["rope.scaling.factor"].otherwise(config["rope.scale_linear"]).number(0) or 1
    if kind == "linear":
        frequencies /= factor
    elif kind == "yarn":
        ramp = _yarn_ramp(config, base, rotary_dims)
        frequencies *= 1 - ramp + ramp / factor
        strength = config["rope.scaling.yarn_log_multiplier"].number(0)
        # Not `yarn_attn_factor`: converters fill it from a key that transformers ignores.
        scale *= yarn_scale(factor) / yarn_scale(factor, strength)
    elif kind == "longrope":
        weights.require("rope_factors_long.weight")

    divisors = _divisors(weights, len(frequencies), long=net.long_context)
    tensor = divisors.adapted(
        "divisors to frequencies", lambda d: (d < NO_ROTATION) * frequencies / d
    )
    return ops.Rope(tensor, head_dim, net.rope_pairing, scale, _axes(config, len(frequencies)))


def _axes(config: ConfigValue, n_pairs: int) -> tuple[int, ...]:
    """M-RoPE: pairs take turns at time, row and column. An axis past its section yields to time."""
    stated = config["rope.dimension_sections"]
    if not stated.given:
        return ()
    sections = [*(section.count(0) for section in stated.items()), 0, 0, 0]
    return tuple(i % 3 if i // 3 < sections[i % 3] else 0 for i in range(n_pairs))


def rotary_size(stated: ConfigValue, default: int, most: int = MAX_HEAD_DIM) -> int:
    """A number of rotary dimensions, which must be even."""
    size = stated.count(default, most)
    if size % 2:
        ConfigValue(size, stated.origin, stated.key).reject("even, as RoPE rotates pairs")
    return size


def context_lengths(config: ConfigValue, weights: Weights) -> tuple[int, int]:
    """The longest context, and the longest that needs none of LongRoPE's long factors."""
    longest = config["context_length"].count()
    original = config[ORIGINAL_CONTEXT].count(longest)
    if config["rope.scaling.type"].value == "yarn":
        extended = int(original * config["rope.scaling.factor"].number(1.0))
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


def _yarn_ramp(config: ConfigValue, base: float, rotary_dims: int) -> NDArray[np.float64]:
    """How far YaRN interpolates each pair: 0 for high frequencies, rising to 1 for low ones."""
    original = config[ORIGINAL_CONTEXT].otherwise(config["context_length"]).count()
    if base <= 1:
        config["rope.freq_base"].reject("above 1")

    def pair_with(rotations: float) -> float:
        return rotary_dims * math.log(original / (2 * math.pi * rotations)) / (2 * math.log(base))

    first = pair_with(config["rope.scaling.yarn_beta_fast"].number(32.0))
    last = pair_with(config["rope.scaling.yarn_beta_slow"].number(1.0))
    if config["rope.scaling.yarn_truncate"].flag(True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, rotary_dims - 1)
    return np.clip((np.arange(rotary_dims // 2) - first) / (last - first or 0.001), 0.0, 1.0)
