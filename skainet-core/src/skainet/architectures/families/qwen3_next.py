"""Qwen3-Next: Qwen3.5's mixture of experts, with fused projections in the delta rule's layers."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks
from skainet.architectures.families import qwen3, qwen35
from skainet.architectures.families.qwen35 import DeltaNetInputs, DeltaNetSizes
from skainet.architectures.family import Family, GGUFLayout
from skainet.architectures.hparams import conv_taps
from skainet.graph import Value


def fused_inputs(
    net: Network, x: Value, blk: str, hp: DecoderHParams, sizes: DeltaNetSizes
) -> DeltaNetInputs:
    """The delta rule's inputs, from matrices that fuse them by group of heads.

    llama.cpp's converter splits `ssm_in` as Qwen3.5 has it, but its older files keep it.
    """
    groups, per_group = sizes.key_heads, sizes.value_heads // sizes.key_heads
    beta, step = by_group(net, x, f"{blk}.ssm_ba", groups, per_group, per_group)
    if f"{blk}.ssm_in.weight" not in net.weights:
        return DeltaNetInputs(*qwen35.qkv_and_gate(net, x, blk, hp, sizes), beta, step)

    keys, values = sizes.key_dim, per_group * sizes.value_dim
    *qkv, gate = by_group(net, x, f"{blk}.ssm_in", groups, keys, keys, values, values)
    starts = list(accumulate((part.width for part in qkv), initial=0))
    taps = conv_taps(net.config["ssm.conv_kernel"])
    weight = net.weights.tensor(f"{blk}.ssm_conv1d.weight", starts[-1], taps)
    q, k, v = (
        net.activation(net.short_conv(part, weight.rows(start, start + part.width)), hp.activation)
        for part, start in zip(qkv, starts, strict=False)
    )
    return DeltaNetInputs(q, k, v, gate, beta, step)


def by_group(net: Network, x: Value, name: str, n_groups: int, *sizes: int) -> list[Value]:
    """The parts of a projection in which each group has its share of every part in turn."""
    whole = blocks.linear(net, x, name, n_groups * sum(sizes))
    starts = accumulate(sizes, initial=0)
    return [net.slice(whole, at, size, sum(sizes)) for size, at in zip(sizes, starts, strict=False)]


# How transformers and GGUF store it.


def translate(config: ConfigValue) -> dict[str, Any]:
    keys = qwen35.moe_keys(config)
    keys["feed_forward_length"] = config["intermediate_size"].count(5632)
    del keys["rope.dimension_sections"]  # the model reads no images
    return keys | qwen3.sparsity_keys(config, keys["block_count"])


def unexportable(net: Network) -> str | None:
    return qwen35.unexportable(net) or qwen3.moe_unexportable(net)


HF = replace(
    qwen35.MOE,
    model_types=["qwen3_next"],
    defaults={**qwen35.MOE.defaults, "norm_topk_prob": True, "num_key_value_heads": 2},
    translate=translate,
    tensor_names={
        **qwen35.MOE.tensor_names,
        "ssm_in": "linear_attn.in_proj_qkvz",
        "ssm_ba": "linear_attn.in_proj_ba",
    },
)
GGUF = GGUFLayout(defaults={"ssm.v_head_reordered": False}, unexportable=unexportable)
forward = partial(qwen35.forward, is_sparse=True, project=fused_inputs)
FAMILIES = [Family("qwen3next", forward, [HF], GGUF)]
