"""The vision transformer that towers share, under the names of GGUF's `mmproj` files."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np

from skainet.architectures import blocks
from skainet.architectures.config import MAX_LAYERS, ConfigValue, require_multiple
from skainet.architectures.hparams import ACTIVATIONS, head_size
from skainet.architectures.network import Network
from skainet.architectures.rope import base_frequencies
from skainet.architectures.vision.tower import TowerNetwork
from skainet.graph import KVCache, Value, ops
from skainet.tensors import PackedTensor

MAX_IMAGE_SIZE = 1 << 14
MAX_GROUP = 64
"""The most patches along a token's side."""
_PROJECTIONS = ("attn_q", "attn_k", "attn_v", "attn_qkv", "attn_out", "ffn_up", "ffn_down")

SIGLIP_NAMES = {
    "v.patch_embd": "embeddings.patch_embedding",
    "v.position_embd": "embeddings.position_embedding",
    "v.post_ln": "post_layernorm",
    "ln1": "layer_norm1",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_out": "self_attn.out_proj",
    "ln2": "layer_norm2",
    "ffn_up": "mlp.fc1",
    "ffn_down": "mlp.fc2",
}


class VitHParams:
    """The sizes of a vision transformer."""

    def __init__(self, net: Network) -> None:
        config = net.config
        self.n_layers = config["vision.block_count"].count(most=MAX_LAYERS)
        self.width = config["vision.embedding_length"].count()
        self.ffn_size = config["vision.feed_forward_length"].count()
        self.patch_size = config["vision.patch_size"].count(most=MAX_IMAGE_SIZE)
        self.eps = config["vision.attention.layer_norm_epsilon"].number()
        self.n_heads = config["vision.attention.head_count"].count()
        self.head_dim = head_size(config["vision.attention.head_dim"], self.width, self.n_heads)
        stated = config["vision.hidden_activation"]
        self.activation = ACTIVATIONS[stated.choice(ACTIVATIONS, "gelu_pytorch_tanh")]
        # A tile is one step, so the layers can overwrite one cache.
        cache = KVCache("vision", self.n_heads, self.head_dim)
        self.attention = ops.Attention(cache, self.n_heads, self.head_dim**-0.5, causal=False)


def patch_matrix(net: Network, hp: VitHParams, name: str = "v.patch_embd.weight") -> PackedTensor:
    """The convolution with a patch's stride, as a matrix for rows of patches."""
    weight = net.weights.tensor(name, hp.width, 3, hp.patch_size, hp.patch_size)
    return weight.reshaped(hp.width, 3 * hp.patch_size**2)


def embed_patches(net: Network, patches: Value, hp: VitHParams) -> Value:
    """The projection of the patches, with its bias."""
    bias = net.weights.tensor("v.patch_embd.bias", hp.width)
    return net.matmul(patches, patch_matrix(net, hp), bias)


def axial_rope(
    net: Network, hp: VitHParams, pairing: Literal["halves", "quarters"], default_base: float
) -> ops.Rope:
    """A RoPE over a grid. Half of a head's pairs read each of the two columns of "positions"."""
    require_multiple(net.config.origin, hp.head_dim, "columns in a head", 4, "quarters")
    base = net.config["vision.rope.freq_base"].number(default_base)
    of_one_axis = base_frequencies(base, hp.head_dim // 2)
    frequencies = PackedTensor.from_array(np.tile(of_one_axis, 2), "rope")
    axes = (0,) * len(of_one_axis) + (1,) * len(of_one_axis)
    return ops.Rope(frequencies, hp.head_dim, pairing, axes=axes)


def mean_of_rows(net: TowerNetwork, x: Value, count: int) -> Value:
    """Average pooling: one row for each `count` adjacent ones."""
    merged = net.merge_rows(x, count)
    rows = (net.slice(merged, i * x.width, x.width) for i in range(count))
    return net.affine(reduce(net.add, rows), 1 / count)


def layer(net: Network, x: Value, i: int, hp: VitHParams, rope: ops.Rope | None = None) -> Value:
    """A pre-norm layer with LayerNorms and biases."""
    blk = f"v.blk.{i}"
    net.weights.require(*(f"{name}.bias" for name in _PROJECTIONS))
    q, k, v = blocks.qkv(net, blocks.layer_norm(net, x, f"{blk}.ln1", hp.eps), blk, hp.attention)
    if rope:
        q, k = net.rope(q, rope), net.rope(k, rope)
    y = net.attention(hp.attention, q, k, v)
    x = net.add(x, blocks.linear(net, y, f"{blk}.attn_out", hp.width))
    h = blocks.layer_norm(net, x, f"{blk}.ln2", hp.eps)
    return net.add(x, blocks.mlp(net, h, blk, hp.ffn_size, hp.activation))


def siglip(net: Network, hp: VitHParams, n_positions: int) -> Value:
    """SigLIP's hidden states, from the inputs "patches" and "positions"."""
    table = net.weights.tensor("v.position_embd.weight", n_positions, hp.width)
    patches = net.input(3 * hp.patch_size**2, "patches")
    x = net.add(embed_patches(net, patches, hp), net.embed_positions(table))
    for i in range(hp.n_layers):
        x = layer(net, x, i, hp)
    return blocks.layer_norm(net, x, "v.post_ln", hp.eps)


def siglip_keys(config: ConfigValue, defaults: Mapping[str, int]) -> dict[str, Any]:
    """The keys of a SigLIP tower. `defaults` are transformers' for `vision_config`."""

    def size(key: str) -> int:
        return config["vision_config"][key].count(defaults[key])

    stated, eps = (config["vision_config"][key] for key in ("hidden_act", "layer_norm_eps"))
    return {
        "vision.block_count": size("num_hidden_layers"),
        "vision.embedding_length": size("hidden_size"),
        "vision.feed_forward_length": size("intermediate_size"),
        "vision.attention.head_count": size("num_attention_heads"),
        "vision.image_size": size("image_size"),
        "vision.patch_size": size("patch_size"),
        "vision.attention.layer_norm_epsilon": eps.number(1e-6),
        "vision.hidden_activation": stated.choice(ACTIVATIONS, "gelu_pytorch_tanh"),
        "use_gelu": True,
    }
