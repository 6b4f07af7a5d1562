"""Gemma 4's towers. Each scales a picture, in its own proportions, to a budget of tokens.

The usual one is a transformer with Gemma's norms, whose patches are averaged into tokens. That of
the unified model has no layers: it projects the pixels of each token.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skainet.architectures import ConfigValue, blocks, hf
from skainet.architectures.config import require_multiple
from skainet.architectures.hf import renamed
from skainet.architectures.hparams import ACTIVATIONS
from skainet.architectures.vision import vit
from skainet.architectures.vision.pixels import Pixels, Resampling, pixel_keys
from skainet.architectures.vision.processor_config import MAX_SOFT_TOKENS
from skainet.architectures.vision.tower import Tile, Tower, TowerLayout, TowerNetwork, Vision
from skainet.errors import ArgumentError
from skainet.graph import KVCache, Value, ops
from skainet.graph.inputs import IndexInput
from skainet.pictures.patches import grid_positions
from skainet.tensors import Floats, PackedTensor

if TYPE_CHECKING:
    from PIL.Image import Image

_COLUMN, _ROW = IndexInput("column", "zero"), IndexInput("row", "zero")
_POSITIONS = "v.position_embd.weight"
_LAYER_NORM_EPS = 1e-5


def forward(net: TowerNetwork) -> Vision:
    hp, group = vit.VitHParams(net), _group(net.config)
    n_kv_heads = net.config["vision.attention.head_count_kv"].count(hp.n_heads)
    require_multiple(net.config.origin, hp.n_heads, "heads", n_kv_heads, "key-value heads")
    op = replace(hp.attention, cache=KVCache("vision", n_kv_heads, hp.head_dim), scale=1.0)
    rope = vit.axial_rope(net, hp, "quarters", default_base=100.0)

    centered = net.input(3 * hp.patch_size**2, "patches")
    centered = net.affine(centered, 2.0, bias=PackedTensor.from_array(-np.ones(centered.width)))
    x = _add_positions(net, net.matmul(centered, vit.patch_matrix(net, hp)))
    for i in range(hp.n_layers):
        blk = f"v.blk.{i}"
        h = _attention(net, blocks.rms_norm(net, x, f"{blk}.ln1", hp.eps), blk, op, rope, hp.eps)
        x = net.add(x, blocks.rms_norm(net, h, f"{blk}.attn_post_norm", hp.eps))
        h = blocks.rms_norm(net, x, f"{blk}.ln2", hp.eps)
        gate, up = (_clipped(net, h, f"{blk}.ffn_{part}", hp.ffn_size) for part in ("gate", "up"))
        h = _clipped(net, blocks.gated(net, gate, up, hp.activation), f"{blk}.ffn_down", hp.width)
        x = net.add(x, blocks.rms_norm(net, h, f"{blk}.ffn_post_norm", hp.eps))
    x = net.affine(vit.mean_of_rows(net, x, group**2), hp.width**0.5)
    if "v.std_bias" in net.weights or "v.std_scale" in net.weights:
        mean = net.weights.tensor("v.std_bias", hp.width)
        x = net.affine(x, bias=mean.adapted("negated", np.negative))
        x = net.affine(x, weight=net.weights.tensor("v.std_scale", hp.width))
    return _vision(net, x, hp.patch_size, group, has_rope=True)


def unified_forward(net: TowerNetwork) -> Vision:
    patch_size = net.config["vision.patch_size"].count(most=vit.MAX_IMAGE_SIZE) * _group(net.config)
    x = net.input(3 * patch_size**2, "patches")
    x = blocks.layer_norm(net, x, "v.patch_norm.1", _LAYER_NORM_EPS)
    net.weights.require("v.patch_embd.bias")
    x = blocks.linear(net, x, "v.patch_embd", net.config["vision.embedding_length"].count())
    x = _add_positions(net, blocks.layer_norm(net, x, "v.patch_norm.2", _LAYER_NORM_EPS))
    x = blocks.layer_norm(net, x, "v.patch_norm.3", _LAYER_NORM_EPS)
    return _vision(net, x, patch_size, group=1, has_rope=False)


def _group(config: ConfigValue) -> int:
    """The patches along a token's side."""
    return config["vision.projector.scale_factor"].count(3, most=vit.MAX_GROUP)


def _add_positions(net: TowerNetwork, x: Value) -> Value:
    """Add an embedding of each patch's column, and one of its row."""
    length = net.weights.length(_POSITIONS, axis=1)
    tables = net.weights.tensor(_POSITIONS, 2, length, x.width)
    x = net.add(x, net.embed(tables.rows(0, length), _COLUMN))
    return net.add(x, net.embed(tables.rows(length, 2 * length), _ROW))


def _attention(
    net: TowerNetwork, x: Value, blk: str, op: ops.Attention, rope: ops.Rope, eps: float
) -> Value:
    size = op.cache.head_dim
    q = _clipped(net, x, f"{blk}.attn_q", op.n_heads * size)
    k, v = (_clipped(net, x, f"{blk}.attn_{part}", op.cache.n_kv_heads * size) for part in "kv")
    q = net.rope(blocks.rms_norm(net, q, f"{blk}.attn_q_norm", eps, size), rope)
    k = net.rope(blocks.rms_norm(net, k, f"{blk}.attn_k_norm", eps, size), rope)
    y = net.attention(op, q, k, net.rms_norm(v, None, eps, size))
    return _clipped(net, y, f"{blk}.attn_out", x.width)


def _clipped(net: TowerNetwork, x: Value, name: str, size: int) -> Value:
    """A projection whose input and output are clamped, if the model has bounds for them."""

    def clamp(x: Value, side: str) -> Value:
        low, high = f"{name}.{side}_min", f"{name}.{side}_max"
        if low not in net.weights and high not in net.weights:
            return x
        return net.clamp(x, net.weights.tensor(low, 1), net.weights.tensor(high, 1))

    return clamp(blocks.linear(net, clamp(x, "input"), name, size), "output")


def _vision(net: TowerNetwork, x: Value, patch_size: int, group: int, *, has_rope: bool) -> Vision:
    """Project the tokens' rows for the decoder, and say how a picture becomes patches."""
    config = net.config
    x = net.rms_norm(x, None, config["vision.attention.layer_norm_epsilon"].number())
    x = blocks.linear(net, x, "mm.input_projection", config["vision.projection_dim"].count())
    budget = config["vision.max_soft_tokens"].count(280, most=MAX_SOFT_TOKENS)
    longest = net.weights.length(_POSITIONS, axis=1)
    pixels = Pixels(config, Resampling.BICUBIC)

    def layout(width: int, height: int) -> list[str | Tile]:
        columns, rows = _tokens(width, height, budget, patch_size * group)
        if max(columns, rows) * group > longest:
            raise ArgumentError(f"A picture of {width} by {height} is too narrow for this model.")
        return ["<|image>", Tile(columns * rows * group**2), "<image|>"]

    def preprocess(image: Image) -> Iterator[dict[str, ArrayLike]]:
        columns, rows = (group * n for n in _tokens(*image.size, budget, patch_size * group))
        image = pixels.resized(image, columns * patch_size, rows * patch_size)
        row, column = grid_positions(rows, columns, group).T
        patches = pixels.patches(image, patch_size, group)
        for_rope = {"positions": np.stack([column, row], axis=1)} if has_rope else {}
        yield {"patches": patches, "column": column, "row": row, **for_rope}

    return Vision(
        results={"embeddings": x},
        max_patches=budget * group**2,
        layout=layout,
        preprocess=preprocess,
        marker="<|image|>",
        row_token="<|image|>",
        row_id=config["vision.padding_token_id"].count(0),
        is_bidirectional=True,  # in those layers of the decoder that allow it
        families=["gemma4"],
    )


def _tokens(width: int, height: int, budget: int, step: int) -> tuple[int, int]:
    """The columns and rows of tokens, of `step` pixels a side, that come nearest to the budget."""
    scale = math.sqrt(budget * step**2 / (width * height))
    columns, rows = (math.floor(scale * side / step) for side in (width, height))
    if not rows:
        return min(width // height, budget), 1
    return (columns, rows) if columns else (1, min(height // width, budget))


# How transformers stores them.


def _shared_keys(config: ConfigValue, processor: ConfigValue) -> dict[str, Any]:
    tower, text = config["vision_config"], config["text_config"]
    return {
        "vision.image_size": 224,  # unused, but llama.cpp requires one
        "vision.patch_size": tower["patch_size"].count(16),
        "vision.projector.scale_factor": tower["pooling_kernel_size"].count(3),
        "vision.projection_dim": text["hidden_size"].count(2304),
        "vision.padding_token_id": text["pad_token_id"].count(0),
        "vision.attention.layer_norm_epsilon": tower["rms_norm_eps"].number(1e-6),
        "vision.max_soft_tokens": processor["max_soft_tokens"].count(280, most=MAX_SOFT_TOKENS),
        "use_gelu": True,
        **pixel_keys(processor, Resampling.BICUBIC, mean=0, std=1),
    }


def translate(config: ConfigValue, processor: ConfigValue) -> dict[str, Any]:
    tower = config["vision_config"]
    activation = tower["hidden_activation"].choice(ACTIVATIONS, "gelu_pytorch_tanh")
    return _shared_keys(config, processor) | {
        "vision.block_count": tower["num_hidden_layers"].count(16),
        "vision.embedding_length": tower["hidden_size"].count(768),
        "vision.feed_forward_length": tower["intermediate_size"].count(3072),
        "vision.hidden_activation": activation,
        "vision.attention.head_count": tower["num_attention_heads"].count(12),
        "vision.attention.head_count_kv": tower["num_key_value_heads"].count(12),
        "vision.attention.head_dim": tower["head_dim"].count(64),
        "vision.rope.freq_base": hf.rope_parameters(tower)["rope_theta"].number(100.0),
    }


def unified_keys(config: ConfigValue, processor: ConfigValue) -> dict[str, Any]:
    unused = ("block_count", "feed_forward_length", "attention.head_count")
    return _shared_keys(config, processor) | {
        "vision.embedding_length": config["vision_config"]["mm_embed_dim"].count(3840),
        **{f"vision.{key}": 0 for key in unused},
    }


def repack(tensors: Mapping[str, PackedTensor], keys: Mapping[str, Any]) -> dict[str, PackedTensor]:
    """Order a patch's values by channel, and the tables of positions by axis, as GGUF does."""
    result, side = renamed(tensors, {".linear.weight": ".weight"}), keys["vision.patch_size"]
    for name, tensor in tensors.items():
        shape = tensor.shape
        if name.endswith("patch_embedder.input_proj.weight") and shape[1:] == (3 * side**2,):
            result[name] = tensor.adapted("by channel", _by_channel, (shape[0], 3, side, side))
        elif (".patch_ln1." in name or ".patch_dense.weight" in name) and shape[-1] % 3 == 0:
            result[name] = tensor.adapted("by channel", _by_channel).encoded(tensor.encoding)
        elif name.endswith(".pos_embedding") and len(shape) == 3:
            by_axis = (shape[1], shape[0], shape[2])
            result[name] = tensor.adapted("by axis", lambda table: table.swapaxes(0, 1), by_axis)
    return result


def _by_channel(values: Floats) -> Floats:
    return values.reshape(*values.shape[:-1], -1, 3).swapaxes(-1, -2).reshape(values.shape)


def adapt_tensor(name: str, tensor: PackedTensor) -> PackedTensor:
    """Decode the clamps' bounds to F32 here: re-encoding would take an infinite one for damage."""
    return tensor.adapted("bound", np.asarray) if name.endswith(("_min", "_max")) else tensor


HF = TowerLayout(
    model_types=["gemma4"],
    translate=translate,
    tensor_names={
        "v.patch_embd": "patch_embedder.input_proj",
        _POSITIONS: "patch_embedder.position_embedding_table",
        "v.std_bias": "vision_tower.std_bias",
        "v.std_scale": "vision_tower.std_scale",
        "mm.input_projection": "embed_vision.embedding_projection",
        "ln1": "input_layernorm",
        "attn_q": "self_attn.q_proj",
        "attn_k": "self_attn.k_proj",
        "attn_v": "self_attn.v_proj",
        "attn_q_norm": "self_attn.q_norm",
        "attn_k_norm": "self_attn.k_norm",
        "attn_out": "self_attn.o_proj",
        "attn_post_norm": "post_attention_layernorm",
        "ln2": "pre_feedforward_layernorm",
        "ffn_gate": "mlp.gate_proj",
        "ffn_up": "mlp.up_proj",
        "ffn_down": "mlp.down_proj",
        "ffn_post_norm": "post_feedforward_layernorm",
    },
    layer_prefix="vision_tower.encoder.layers.{}.",
    adapt_tensor=adapt_tensor,
    repack=repack,
)
UNIFIED = replace(
    HF,
    model_types=["gemma4_unified"],
    translate=unified_keys,
    tensor_names={
        "v.patch_norm.1": "patch_ln1",
        "v.patch_embd": "patch_dense",
        "v.patch_norm.2": "patch_ln2",
        _POSITIONS: "pos_embedding",
        "v.patch_norm.3": "pos_norm",
        "mm.input_projection": "embed_vision.embedding_projection",
    },
    repack=lambda tensors, keys: repack(renamed(tensors, {".multimodal_embedder.": "."}), keys),
)
TOWERS = [Tower("gemma4v", forward, [HF]), Tower("gemma4uv", unified_forward, [UNIFIED])]
