"""The tower of Qwen3-VL and Qwen3.5: it sees a picture whole, at about its own size.

Squares of patches are merged into tokens after the last layer, and in Qwen3-VL also after a few
earlier ones (deepstack).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skainet.architectures import ConfigValue, blocks
from skainet.architectures.config import MAX_LAYERS
from skainet.architectures.families.qwen3_vl import deepstack_layers
from skainet.architectures.hf import renamed, rope_parameters
from skainet.architectures.hparams import ACTIVATIONS
from skainet.architectures.vision import vit
from skainet.architectures.vision.pixels import Pixels, Resampling, pixel_keys
from skainet.architectures.vision.tower import Tile, Tower, TowerLayout, TowerNetwork, Vision
from skainet.graph import Value
from skainet.graph.inputs import IndexInput
from skainet.pictures.patches import grid_positions
from skainet.tensors import Ints, PackedTensor

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_TOKENS = 4096
"""For one picture. Published settings allow 16384, for which attention takes 16 times as long."""
_MIN_TOKENS = 64  # as published; llama.cpp's converter leaves it out
_EPS = 1e-6  # llama.cpp's converter states the decoder's, by mistake
_CORNERS = [IndexInput(f"corner.{i}", "zero") for i in range(4)]


def forward(net: TowerNetwork) -> Vision:
    hp, config = vit.VitHParams(net), net.config
    hp.eps = _EPS
    group = config["vision.spatial_merge_size"].count(2, most=vit.MAX_GROUP)
    sizing = _Sizing.read(config, hp.patch_size * group)
    n_outputs = config["vision.projection_dim"].count()
    table_side = config["vision.image_size"].count() // hp.patch_size
    rope = vit.axial_rope(net, hp, "halves", default_base=10000.0)
    pixels = Pixels(config, Resampling.BICUBIC)

    results: dict[str, Value] = {}
    x = net.add(_embed_frames(net, hp), _embed_positions(net, table_side**2, hp.width))
    for i, has_deepstack in enumerate(config["vision.is_deepstack_layers"].per_layer(hp.n_layers)):
        x = vit.layer(net, x, i, hp, rope)
        if has_deepstack.flag(False):
            name = f"v.deepstack.{i}"
            h = blocks.layer_norm(net, net.merge_rows(x, group**2), f"{name}.norm", hp.eps)
            h = _project(net, h, f"{name}.fc1", f"{name}.fc2", n_outputs)
            results[f"deepstack.{len(results)}"] = h
    x = net.merge_rows(blocks.layer_norm(net, x, "v.post_ln", hp.eps), group**2)
    results["embeddings"] = _project(net, x, "mm.0", "mm.2", n_outputs)

    def layout(width: int, height: int) -> list[Tile]:
        columns, rows = sizing.tokens(width, height)
        time_row_column = np.pad(grid_positions(rows, columns), ((0, 0), (1, 0)))
        return [Tile(rows * columns * group**2, time_row_column)]

    def preprocess(image: Image) -> Iterator[dict[str, ArrayLike]]:
        columns, rows = (group * count for count in sizing.tokens(*image.size))
        image = pixels.resized(image, columns * hp.patch_size, rows * hp.patch_size)
        patches = pixels.patches(image, hp.patch_size, group)
        positions = grid_positions(rows, columns, group)
        yield {"patches": patches, "positions": positions, **_interpolation(positions, table_side)}

    return Vision(
        results=results,
        max_patches=sizing.limit * group**2,
        layout=layout,
        preprocess=preprocess,
        marker="<|image_pad|>",
        row_token="<|image_pad|>",
        families=["qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"],
    )


def _embed_frames(net: TowerNetwork, hp: vit.VitHParams) -> Value:
    """The convolution over two frames of a video. A picture is both."""
    patches = net.input(3 * hp.patch_size**2, "patches")
    first = vit.embed_patches(net, patches, hp)
    return net.add(first, net.matmul(patches, vit.patch_matrix(net, hp, "v.patch_embd.weight.1")))


def _embed_positions(net: TowerNetwork, n_positions: int, width: int) -> Value:
    """A square table of positions, stretched over the picture: each patch mixes four entries."""
    table = net.weights.tensor("v.position_embd.weight", n_positions, width)
    shares = net.input(len(_CORNERS), "corner_shares")
    corners = enumerate(net.embed(table, corner) for corner in _CORNERS)
    return reduce(net.add, (net.multiply(x, net.slice(shares, i, 1)) for i, x in corners))


def _interpolation(positions: Ints, side: int) -> dict[str, ArrayLike]:
    """The inputs of `_embed_positions`: bilinear, with the table's corners on the picture's."""
    places = positions * (side - 1) / np.maximum(positions.max(axis=0), 1)
    before = places.astype(np.int32)
    sides = [(before, 1 - (places - before)), (np.minimum(before + 1, side - 1), places - before)]
    corners = [
        (rows[:, 0] * side + columns[:, 1], down[:, 0] * across[:, 1])
        for rows, down in sides
        for columns, across in sides
    ]
    indices, shares = zip(*corners, strict=True)
    named = {corner.name: each for corner, each in zip(_CORNERS, indices, strict=True)}
    return {**named, "corner_shares": np.stack(shares, axis=1).astype(np.float32)}


def _project(net: TowerNetwork, x: Value, up: str, down: str, size: int) -> Value:
    net.weights.require(f"{up}.bias", f"{down}.bias")
    x = net.activation(blocks.linear(net, x, up, x.width), "gelu_erf")
    return blocks.linear(net, x, down, size)


@dataclass(frozen=True)
class _Sizing:
    """A picture is rounded to whole tokens of `step` pixels a side, and scaled into a range."""

    step: int
    min_pixels: int
    max_pixels: int

    @classmethod
    def read(cls, config: ConfigValue, step: int) -> _Sizing:
        ceiling = MAX_TOKENS * step**2
        most = min(config["vision.image_max_pixels"].count(ceiling), ceiling)
        least = config["vision.image_min_pixels"].count(_MIN_TOKENS * step**2)
        return cls(step, min(least, most), most)

    @property
    def limit(self) -> int:
        """The most tokens. It leaves room for rounding up, at proportions of up to 200 to 1."""
        least, most = (-(-area // self.step**2) for area in (self.min_pixels, self.max_pixels))
        return max(most, least + math.ceil(15 * math.sqrt(most)))

    def tokens(self, width: int, height: int) -> tuple[int, int]:
        """The columns and rows of tokens for a picture. A still narrower strip is squeezed."""
        sides, step = (width, height), self.step
        columns, rows = (round(side / step) for side in sides)
        if columns * rows * step**2 > self.max_pixels:
            shrinking = math.sqrt(width * height / self.max_pixels)
            columns, rows = (max(1, math.floor(side / shrinking / step)) for side in sides)
        elif columns * rows * step**2 < self.min_pixels:
            growth = math.sqrt(self.min_pixels / (width * height))
            columns, rows = (math.ceil(side * growth / step) for side in sides)
        longest = self.limit // min(columns, rows)
        return min(columns, longest), min(rows, longest)


# How transformers stores it.


def translate(config: ConfigValue, processor: ConfigValue) -> dict[str, Any]:
    tower, size = config["vision_config"], processor["size"]
    n_layers, patch_size = tower["depth"].count(27, most=MAX_LAYERS), tower["patch_size"].count(16)
    is_qwen3_vl = str(config["model_type"].value).startswith("qwen3_vl")
    deepstack = deepstack_layers(tower) if is_qwen3_vl else []
    least = processor["min_pixels"].otherwise(size["shortest_edge"])
    most = processor["max_pixels"].otherwise(size["longest_edge"])
    group = tower["spatial_merge_size"].count(2)
    stated = {"vision.image_min_pixels": least, "vision.image_max_pixels": most}
    sizing = _Sizing.read(ConfigValue(stated, processor.origin), patch_size * group)
    return {
        "vision.block_count": n_layers,
        "vision.embedding_length": tower["hidden_size"].count(1152),
        "vision.feed_forward_length": tower["intermediate_size"].count(4304),
        "vision.projection_dim": tower["out_hidden_size"].count(3584),
        "vision.attention.head_count": tower["num_heads"].count(16),
        "vision.attention.layer_norm_epsilon": _EPS,
        "vision.rope.freq_base": rope_parameters(tower)["rope_theta"].number(10000.0),
        "vision.hidden_activation": tower["hidden_act"].choice(ACTIVATIONS, "gelu_pytorch_tanh"),
        "vision.image_size": math.isqrt(tower["num_position_embeddings"].count(2304)) * patch_size,
        "vision.patch_size": patch_size,
        "vision.spatial_merge_size": group,
        "vision.is_deepstack_layers": [i in deepstack for i in range(n_layers)],
        "vision.image_min_pixels": sizing.min_pixels,
        "vision.image_max_pixels": sizing.max_pixels,
        "use_gelu": True,
        **pixel_keys(processor, Resampling.BICUBIC),
    }


def repack(tensors: Mapping[str, PackedTensor], keys: Mapping[str, Any]) -> dict[str, PackedTensor]:
    """Split the convolution by frame, and number the deepstack's MLPs by their layers."""
    flags = keys["vision.is_deepstack_layers"]
    layers = enumerate(i for i, has_deepstack in enumerate(flags) if has_deepstack)
    numbers = {f".deepstack_merger_list.{n}.": f".v.deepstack.{i}." for n, i in layers}
    result = renamed(tensors, numbers | {".linear_fc": ".fc"})
    for name, tensor in tensors.items():
        if name.endswith("patch_embed.proj.weight") and len(tensor.shape) == 5:
            shape = tensor.shape[:2] + tensor.shape[3:]
            result[name] = tensor.adapted("first frame", lambda w: w[:, :, 0], shape)
            result[f"{name}.1"] = tensor.adapted(
                "other frames", lambda w: w[:, :, 1:].sum(2), shape
            )
    return result


HF = TowerLayout(
    model_types=["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"],
    translate=translate,
    tensor_names={
        "v.patch_embd": "patch_embed.proj",
        "v.patch_embd.weight.1": "patch_embed.proj.weight.1",
        "v.position_embd": "pos_embed",
        "v.post_ln": "merger.norm",
        "mm.0": "merger.fc1",
        "mm.2": "merger.fc2",
        "ln1": "norm1",
        "attn_qkv": "attn.qkv",
        "attn_out": "attn.proj",
        "ln2": "norm2",
        "ffn_up": "mlp.fc1",
        "ffn_down": "mlp.fc2",
    },
    layer_prefix="visual.blocks.{}.",
    repack=repack,
)
TOWERS = [Tower("qwen3vl_merger", forward, [HF])]
