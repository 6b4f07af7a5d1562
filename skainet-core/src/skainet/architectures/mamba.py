"""The Mamba-2 block of hybrid models, and how transformers and GGUF store it."""

import math
from typing import Any

import numpy as np

from skainet.architectures import blocks
from skainet.architectures.config import ConfigValue, require_multiple
from skainet.architectures.hparams import conv_taps
from skainet.architectures.network import Network
from skainet.errors import UnsupportedModelError
from skainet.graph import Value
from skainet.tensors import PackedTensor


def mamba2(net: Network, x: Value, blk: str, eps: float) -> Value:
    """A convolution and a selective scan, then a gate and a norm, between two projections."""
    config = net.config
    inner, n_heads = config["ssm.inner_size"].count(), config["ssm.time_step_rank"].count()
    n_groups = config["ssm.group_count"].count()
    require_multiple(config.origin, inner, "Mamba channels", n_heads, "Mamba heads")
    require_multiple(config.origin, n_heads, "Mamba heads", n_groups, "groups")
    size = n_groups * config["ssm.state_size"].count()

    gate, h, dt = blocks.fused_linears(net, x, f"{blk}.ssm_in", inner, inner + 2 * size, n_heads)
    dt = net.affine(dt, bias=net.weights.tensor(f"{blk}.ssm_dt.bias", n_heads))
    h = blocks.short_conv(net, h, f"{blk}.ssm_conv1d", conv_taps(config["ssm.conv_kernel"]))
    h = net.activation(h, "silu")
    b, c = net.slice(h, inner, size), net.slice(h, inner + size, size)
    rates, skip = (net.weights.tensor(f"{blk}.{role}", n_heads) for role in ("ssm_a", "ssm_d"))
    h = net.selective_scan(
        net.slice(h, 0, inner), net.activation(dt, "softplus"), b, c, rates, skip, n_groups
    )
    h = _group_norm(net, blocks.gated(net, gate, h, "silu"), f"{blk}.ssm_norm", eps, n_groups)
    return blocks.linear(net, h, f"{blk}.ssm_out", x.width)


def _group_norm(net: Network, x: Value, name: str, eps: float, n_groups: int) -> Value:
    """RMSNorm of each group of columns, with weights of its own."""
    if n_groups == 1:
        return blocks.rms_norm(net, x, name, eps)
    size = x.width // n_groups
    weight = net.weights.tensor(
        f"{name}.weight", *([x.width] if net.hf_order else [n_groups, size])
    )
    return net.affine(net.rms_norm(x, None, eps, size), weight=weight.reshaped(x.width))


# How transformers and GGUF store it.

LAYER_TYPES = ("mamba", "linear_attention")
"""transformers' older and newer name for such a layer."""


def ssm_keys(
    config: ConfigValue, *, inner: int, n_heads: int, n_groups: int, state_size: int, taps: int
) -> dict[str, Any]:
    """GGUF's keys for these sizes. A config that limits the time step is refused."""
    limit = config["time_step_limit"].otherwise(config["mamba_dt_limit"])
    bounds = [entry.value for entry in limit.items(2)] if limit.given else [0, math.inf]
    if bounds not in ([0, math.inf], [0, {"__float__": "Infinity"}]):
        raise UnsupportedModelError(
            f"{config.origin} limits Mamba's time step with {limit.key}, which is not supported."
        )
    return {
        "ssm.conv_kernel": taps,
        "ssm.group_count": n_groups,
        "ssm.inner_size": inner,
        "ssm.state_size": state_size,
        "ssm.time_step_rank": n_heads,
    }


def tensor_names(module: str) -> dict[str, str]:
    """transformers' names, where the block is the layer's `module`."""
    names = {
        "ssm_in": "in_proj",
        "ssm_conv1d": "conv1d",
        "ssm_dt.bias": "dt_bias",
        "ssm_a": "A_log",
        "ssm_d": "D",
        "ssm_norm": "norm",
        "ssm_out": "out_proj",
    }
    return {role: f"{module}.{name}" for role, name in names.items()}


def biases(*, conv: bool, projections: bool) -> set[str]:
    """The block's optional tensors."""
    roles = {"ssm_conv1d.bias": conv, "ssm_in.bias": projections, "ssm_out.bias": projections}
    return {role for role, is_present in roles.items() if is_present}


def rates_from_logs(name: str, tensor: PackedTensor) -> PackedTensor:
    """An `adapt_tensor`: transformers stores the logarithm of each rate of decay."""
    return tensor.adapted("-exp", lambda logs: -np.exp(logs)) if name.endswith("ssm_a") else tensor


def gguf_shapes(net: Network, name: str, tensor: PackedTensor) -> PackedTensor:
    """A `reorder`: GGUF gives some vectors a row for each head, or for each group."""
    if name.endswith(("ssm_a", "ssm_d")):
        return tensor.reshaped(tensor.shape[0], 1)
    if name.endswith("ssm_norm.weight"):
        n_groups = net.config["ssm.group_count"].count()
        return tensor.reshaped(n_groups, tensor.shape[0] // n_groups)
    return tensor


def unexportable(net: Network) -> str | None:
    """What the block has that GGUF has no place for, if anything."""
    return "the biases of Mamba's projections" if net.weights.has("ssm_in.bias") else None
