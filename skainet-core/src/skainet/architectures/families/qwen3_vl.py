"""Qwen3-VL's decoder: Qwen3 with M-RoPE, whose first layers each add features of the tower."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from skainet.architectures import ConfigValue, hf
from skainet.architectures.families import qwen3, qwen35
from skainet.architectures.family import Family, GGUFLayout
from skainet.architectures.hf import HFLayout, stacks
from skainet.tensors import PackedTensor


def deepstack_layers(tower: ConfigValue) -> list[int]:
    """The tower's layers whose features the decoder adds."""
    listed = tower["deepstack_visual_indexes"]
    return [entry.count(0) for entry in listed.items()] if listed.given else [8, 16, 24]


def translate(config: ConfigValue) -> dict[str, Any]:
    keys = hf.decoder_keys(config, rope=qwen35.mrope_keys(config, [24, 20, 20]))
    return keys | {"n_deepstack_layers": len(deepstack_layers(config["vision_config"]))}


def moe_keys(config: ConfigValue) -> dict[str, Any]:
    keys = translate(config) | hf.expert_keys(config)
    return keys | qwen3.sparsity_keys(config, keys["block_count"]) | {"expert_weights_norm": True}


def unstack_experts(tensors: Mapping[str, PackedTensor]) -> dict[str, PackedTensor]:
    """Give each expert its three matrices, as GGUF has no fused ones for this family.

    Published stacks are (expert, column, row). transformers 5 saves (expert, row, column).
    """
    result = dict(tensors)
    for name, fused in tensors.items():
        experts = name.removesuffix(".gate_up_proj")
        down = tensors.get(f"{experts}.down_proj")
        if not (down and len(fused.shape) == len(down.shape) == 3):
            continue
        is_transposed = fused.shape[1] == down.shape[2]
        unstack, size = (
            (stacks.transposed, down.shape[1]) if is_transposed else (_views, down.shape[2])
        )
        parts = {
            "gate": (fused, np.s_[:size]),
            "up": (fused, np.s_[size:]),
            "down": (down, np.s_[:]),
        }
        for part, (stack, rows) in parts.items():
            matrices = enumerate(unstack(stack, rows))
            result |= {f"{experts}.{i}.{part}_proj.weight": each for i, each in matrices}
        del result[name], result[f"{experts}.down_proj"]
    return result


def _views(stack: PackedTensor, rows: slice) -> list[PackedTensor]:
    count, n_rows, _ = stack.shape
    start, stop, _ = rows.indices(n_rows)
    return [stack.rows(i * n_rows + start, i * n_rows + stop) for i in range(count)]


_DEFAULTS = {"max_position_embeddings": 128000, "rope_theta": 5e5}
DENSE = HFLayout(
    model_types=["qwen3_vl_text", "qwen3_vl"],
    defaults={**_DEFAULTS, "head_dim": 128},
    translate=translate,
)
MOE = replace(
    qwen3.MOE,
    model_types=["qwen3_vl_moe_text", "qwen3_vl_moe"],
    defaults=_DEFAULTS,
    translate=moe_keys,
    repack=unstack_experts,
)
FAMILIES = [
    Family("qwen3vl", qwen3.forward, [DENSE]),
    Family("qwen3vlmoe", qwen3.moe_forward, [MOE], GGUFLayout(unexportable=qwen3.moe_unexportable)),
]
