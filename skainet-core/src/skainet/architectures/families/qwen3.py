"""Qwen3 and its mixture of experts: a pre-norm decoder with a norm on each query and key head."""

from dataclasses import replace
from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, HParams, Network, blocks, hf
from skainet.architectures.families import qwen2
from skainet.architectures.family import Family, Outputs
from skainet.architectures.hf import HFLayout
from skainet.graph import Value, ops
from skainet.graph.inputs import presence_of


def forward(net: Network, is_sparse: list[bool] | None = None) -> Outputs:
    """The decoder. `is_sparse` says which layers have experts in place of an MLP."""
    hp = DecoderHParams(net)
    n_deepstack = net.config["n_deepstack_layers"].count(0)
    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width)
    for i in hp.layers:
        blk = f"blk.{i}"
        h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        x = net.add(x, blocks.self_attention(net, h, blk, hp.attention(i), hp.rope, hp.eps))
        h = blocks.rms_norm(net, x, f"{blk}.ffn_norm", hp.eps)
        if is_sparse and is_sparse[i]:
            x = net.add(x, blocks.mixture_of_experts(net, h, blk, hp.experts(i), hp.activation))
        else:
            x = net.add(x, blocks.gated_mlp(net, h, blk, hp.ffn_size(i), hp.activation))
        if i < n_deepstack:
            x = add_deepstack(net, x, f"deepstack.{i}")
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    return Outputs(x, blocks.lm_head(net, x, table))


def add_deepstack(net: Network, x: Value, name: str) -> Value:
    """Add the input `name`, features from within Qwen3-VL's tower, to a picture's rows."""
    return net.apply(ops.Where(presence_of(name)), net.add(x, net.input(x.width, name)), x)


def moe_forward(net: Network) -> Outputs:
    return forward(net, sparse_layers(net))


def sparse_layers(net: Network) -> list[bool]:
    pattern = net.config["expert_pattern"].per_layer(HParams(net).n_layers)
    return [entry.flag(True) for entry in pattern]


# How transformers and GGUF store them.


def moe_keys(config: ConfigValue) -> dict[str, Any]:
    keys = qwen2.translate(config, first_sliding=0) | hf.expert_keys(config)
    return keys | sparsity_keys(config, keys["block_count"])


def sparsity_keys(config: ConfigValue, n_layers: int) -> dict[str, Any]:
    """Which layers have experts, and whether their shares are normalised."""
    step, listed = config["decoder_sparse_step"].count(1), config["mlp_only_layers"]
    dense = {entry.count(0) for entry in listed.items()} if listed.given else set()
    return {
        "expert_pattern": [i not in dense and (i + 1) % step == 0 for i in range(n_layers)],
        "expert_weights_norm": config["norm_topk_prob"].flag(False),
    }


def moe_unexportable(net: Network) -> str | None:
    return None if all(sparse_layers(net)) else "layers without experts in a mixture of experts"


DENSE = HFLayout(
    model_types=["qwen3"],
    defaults={**qwen2.HF.defaults, "head_dim": 128},
    translate=qwen2.translate,
)
MOE = HFLayout(
    model_types=["qwen3_moe"],
    defaults=qwen2.HF.defaults,
    translate=moe_keys,
    tensor_names=hf.DECODER_NAMES | hf.EXPERT_NAMES,
)
FAMILIES = [
    Family("qwen3", forward, [DENSE], qwen2.GGUF),
    Family("qwen3moe", moe_forward, [MOE], replace(qwen2.GGUF, unexportable=moe_unexportable)),
]
