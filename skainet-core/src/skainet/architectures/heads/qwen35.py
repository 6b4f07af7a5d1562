"""The prediction head of Qwen3.5 and Qwen3-Next: one more layer of gated attention."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf
from skainet.architectures.families import qwen3_next, qwen35
from skainet.architectures.heads.head import Head, HeadOutputs
from skainet.architectures.hf import HFLayout
from skainet.tensors import PackedTensor


def forward(net: Network, *, is_sparse: bool) -> HeadOutputs:
    hp = DecoderHParams(net, for_head=True)
    i = hp.layers.start
    blk = f"blk.{i}"

    token = blocks.rms_norm(net, net.input(hp.width, "token"), f"{blk}.nextn.enorm", hp.eps)
    hidden = blocks.rms_norm(net, net.input(hp.width, "hidden"), f"{blk}.nextn.hnorm", hp.eps)
    x = blocks.linear_of_pair(net, token, hidden, f"{blk}.nextn.eh_proj", hp.width)
    h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
    x = net.add(x, qwen35.gated_attention(net, h, hp, i))
    x = net.add(x, qwen35.feed_forward(net, x, hp, i, is_sparse=is_sparse))
    return HeadOutputs(blocks.rms_norm(net, x, f"{blk}.nextn.shared_head_norm", hp.eps))


# How transformers stores it. In GGUF it is the block after the model's last.

_LAYER = "mtp.layers.0."
_NAMES = {
    "nextn.eh_proj": "fc",
    "nextn.enorm": "pre_fc_norm_embedding",
    "nextn.hnorm": "pre_fc_norm_hidden",
    "nextn.shared_head_norm": "norm",
}


def _translate(model: HFLayout, config: ConfigValue) -> dict[str, Any]:
    keys = model.translate(config)
    keys["block_count"] += 1
    keys["attention.recurrent_layers"] = [*keys["attention.recurrent_layers"], False]
    if "expert_pattern" in keys:
        keys["expert_pattern"] = [*keys["expert_pattern"], True]
    return keys | {"nextn_predict_layers": 1}


def _in_one_layer(tensors: Mapping[str, PackedTensor]) -> dict[str, PackedTensor]:
    """The head's tensors alone, with those beside its layer moved into it."""
    own = {name: tensor for name, tensor in tensors.items() if re.search(r"\bmtp\.", name)}
    return hf.renamed(own, {f"mtp.{name}.": f"{_LAYER}{name}." for name in _NAMES.values()})


def _head(family: str, model: HFLayout, *, is_sparse: bool) -> Head:
    layout = replace(
        model,
        translate=partial(_translate, model),
        tensor_names={**model.tensor_names, **_NAMES},
        layer_prefix=_LAYER,
        ignored_tensors=r"mtp\.layers\.[1-9]",
        repack=_in_one_layer,
    )
    return Head(family, family, partial(forward, is_sparse=is_sparse), layout)


HEADS = [
    _head("qwen35", qwen35.DENSE, is_sparse=False),
    _head("qwen35moe", qwen35.MOE, is_sparse=True),
    _head("qwen3next", qwen3_next.HF, is_sparse=True),
]
