"""Gemma 3's tower: SigLIP over the picture squeezed into a square, averaged down to its tokens."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skainet.architectures import ConfigValue, blocks, hf
from skainet.architectures.config import require_multiple
from skainet.architectures.vision import vit
from skainet.architectures.vision.pixels import Pixels, Resampling, pixel_keys
from skainet.architectures.vision.tower import Tile, Tower, TowerLayout, TowerNetwork, Vision
from skainet.pictures.patches import grid_positions

if TYPE_CHECKING:
    from PIL.Image import Image


def forward(net: TowerNetwork) -> Vision:
    hp, config = vit.VitHParams(net), net.config
    side = config["vision.image_size"].count(most=vit.MAX_IMAGE_SIZE)
    group = config["vision.projector.scale_factor"].count(4, most=vit.MAX_GROUP)
    n_across, n_outputs = side // hp.patch_size, config["vision.projection_dim"].count()
    require_multiple(config.origin, n_across, "patches a side", group, "patches a token")
    pixels = Pixels(config, Resampling.BILINEAR)

    x = vit.mean_of_rows(net, vit.siglip(net, hp, n_across**2), group**2)
    x = blocks.rms_norm(net, x, "mm.soft_emb_norm", hp.eps)
    stored = net.weights.tensor("mm.input_projection.weight", hp.width, n_outputs)
    x = net.matmul(x, stored.adapted("transposed", np.transpose, (n_outputs, hp.width)))

    def preprocess(image: Image) -> Iterator[dict[str, ArrayLike]]:
        covered = n_across * hp.patch_size
        image = pixels.resized(image, side, side).crop((0, 0, covered, covered))
        patches = pixels.patches(image, hp.patch_size, group)
        rows, columns = grid_positions(n_across, n_across, group).T
        yield {"patches": patches, "positions": rows * n_across + columns}

    return Vision(
        results={"embeddings": x},
        max_patches=n_across**2,
        layout=lambda *_: ["\n\n<start_of_image>", Tile(n_across**2), "<end_of_image>\n\n"],
        preprocess=preprocess,
        marker="<start_of_image>",
        row_token="<image_soft_token>",
        row_id=0,
        is_bidirectional=True,
        families=["gemma3"],
    )


# How transformers stores it.

_DEFAULTS = {
    "num_hidden_layers": 12,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
}


def translate(config: ConfigValue, processor: ConfigValue) -> dict[str, Any]:
    keys = vit.siglip_keys(config, _DEFAULTS)
    n_across = keys["vision.image_size"] // keys["vision.patch_size"]
    n_tokens_across = math.isqrt(config["mm_tokens_per_image"].count(256))
    return keys | {
        "vision.projection_dim": config["text_config"]["hidden_size"].count(2304),
        "vision.projector.scale_factor": n_across // n_tokens_across,
        **pixel_keys(processor, Resampling.BILINEAR),
    }


HF = TowerLayout(
    model_types=["gemma3"],
    translate=translate,
    tensor_names={
        **vit.SIGLIP_NAMES,
        "mm.soft_emb_norm": "mm_soft_emb_norm",
        "mm.input_projection.weight": "mm_input_projection_weight",
    },
    layer_prefix="encoder.layers.{}.",
    adapt_tensor=hf.add_one_to_norms,
)
TOWERS = [Tower("gemma3", forward, [HF])]
