"""The vision transformer that towers share, under the names of GGUF's `mmproj` files."""

from collections.abc import Mapping
from typing import Any

from skainet.architectures import blocks
from skainet.architectures.config import MAX_LAYERS, ConfigValue
from skainet.architectures.hparams import ACTIVATIONS, head_size
from skainet.architectures.network import Network
from skainet.graph import KVCache, Value, ops

MAX_IMAGE_SIZE = 1 << 14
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
    """The sizes of a vision transformer, and how its pixels are normalised."""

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
        self.mean = [each.number(0) for each in config["vision.image_mean"].items(3)]
        self.std = [each.number() for each in config["vision.image_std"].items(3)]
        # A tile is one step, so the layers can overwrite one cache.
        cache = KVCache("vision", self.n_heads, self.head_dim)
        self.attention = ops.Attention(cache, self.n_heads, self.head_dim**-0.5, causal=False)


def embed_patches(net: Network, hp: VitHParams) -> Value:
    """The projection of the input "patches", which is a convolution with a patch's stride."""
    shape = (3, hp.patch_size, hp.patch_size)
    patches = net.input(3 * hp.patch_size**2, "patches")
    weight = net.weights.tensor("v.patch_embd.weight", hp.width, *shape)
    bias = net.weights.tensor("v.patch_embd.bias", hp.width)
    return net.matmul(patches, weight.reshaped(hp.width, patches.width), bias)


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
    x = net.add(embed_patches(net, hp), net.embed_positions(table))
    for i in range(hp.n_layers):
        x = layer(net, x, i, hp)
    return blocks.layer_norm(net, x, "v.post_ln", hp.eps)


def siglip_keys(
    config: ConfigValue, processor: ConfigValue, defaults: Mapping[str, int]
) -> dict[str, Any]:
    """The keys of a SigLIP tower. `defaults` are transformers' for `vision_config`."""

    def size(key: str) -> int:
        return config["vision_config"][key].count(defaults[key])

    stated = config["vision_config"]["hidden_act"]
    return {
        "vision.block_count": size("num_hidden_layers"),
        "vision.embedding_length": size("hidden_size"),
        "vision.feed_forward_length": size("intermediate_size"),
        "vision.attention.head_count": size("num_attention_heads"),
        "vision.image_size": size("image_size"),
        "vision.patch_size": size("patch_size"),
        "vision.attention.layer_norm_epsilon": config["vision_config"]["layer_norm_eps"].number(
            1e-6
        ),
        "vision.hidden_activation": stated.choice(ACTIVATIONS, "gelu_pytorch_tanh"),
        "use_gelu": True,
        **normalization_keys(processor),
    }


def normalization_keys(
    processor: ConfigValue, mean: float = 0.5, std: float = 0.5
) -> dict[str, list[float]]:
    """The keys for what an image processor subtracts from pixels of 0 to 1, and divides them by."""
    means = [
        each.number(mean) if each.value != 0 else 0.0
        for each in processor["image_mean"].per_layer(3)
    ]
    stds = [each.number(std) for each in processor["image_std"].per_layer(3)]
    if not processor["do_normalize"].flag(True):
        means, stds = [0.0] * 3, [1.0] * 3
    is_rescaled = processor["do_rescale"].flag(True)
    scale = 255 * (processor["rescale_factor"].number(1 / 255) if is_rescaled else 1)
    return {
        "vision.image_mean": [each / scale for each in means],
        "vision.image_std": [each / scale for each in stds],
    }
