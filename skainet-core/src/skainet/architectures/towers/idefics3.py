"""SmolVLM and Idefics3: SigLIP over square tiles of the picture, and then over the whole of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skainet.architectures import ConfigValue, blocks
from skainet.architectures.config import require_multiple
from skainet.architectures.vision import vit
from skainet.architectures.vision.pixels import Pixels, Resampling, pixel_keys
from skainet.architectures.vision.tower import Tile, Tower, TowerLayout, TowerNetwork, Vision
from skainet.pictures.patches import in_groups

if TYPE_CHECKING:
    from PIL.Image import Image

_LONGEST_EDGE = 4096  # whatever the settings say
_BORDER = "<fake_token_around_image>"


def forward(net: TowerNetwork) -> Vision:
    hp, config = vit.VitHParams(net), net.config
    tiling = _Tiling.read(config)
    group = config["vision.projector.scale_factor"].count()
    step = hp.patch_size * group
    require_multiple(config.origin, tiling.side, "pixels a side", step, "pixels a token")
    n_across = tiling.side // hp.patch_size
    x = net.merge_rows(vit.siglip(net, hp, n_across**2), group**2)
    x = blocks.linear(net, x, "mm.model.fc", config["vision.projection_dim"].count())

    def preprocess(image: Image) -> Iterator[dict[str, ArrayLike]]:
        positions = in_groups(np.arange(n_across**2).reshape(n_across, n_across), group)
        for tile in tiling.cut(image):
            patches = tiling.pixels.patches(tile, hp.patch_size, group)
            yield {"patches": patches, "positions": positions}

    return Vision(
        results={"embeddings": x},
        max_patches=n_across**2,
        layout=lambda width, height: tiling.layout(width, height, Tile(n_across**2)),
        preprocess=preprocess,
        marker="<image>",
        row_token="<image>",
    )


@dataclass(frozen=True)
class _Tiling:
    """A picture is scaled to `longest_edge`, unless that is 0, and stretched to whole tiles."""

    side: int
    longest_edge: int
    splits: bool
    pixels: Pixels

    @classmethod
    def read(cls, config: ConfigValue) -> _Tiling:
        side = config["vision.image_size"].count(most=vit.MAX_IMAGE_SIZE)
        stated = config["vision.preproc_image_size"]
        return cls(
            side,
            stated.count(0) if stated.given else side,
            config["vision.image_splitting"].flag(True),
            Pixels(config, Resampling.LANCZOS),
        )

    def _sizes(self, width: int, height: int) -> list[tuple[int, int]]:
        """The sizes that a picture is scaled to in turn. The last is in whole tiles."""
        size, sizes = (width, height), []
        if self.longest_edge:
            size = _scaled(size, self.longest_edge, multiple=2)
            size = _scaled(size, _LONGEST_EDGE) if max(size) > _LONGEST_EDGE else size
            sizes.append(size)
        if not self.splits:
            return [*sizes, (self.side, self.side)]
        return [*sizes, _scaled(size, _rounded_up(max(size), self.side), multiple=self.side)]

    def layout(self, width: int, height: int, tile: Tile) -> list[str | Tile]:
        columns, rows = (length // self.side for length in self._sizes(width, height)[-1])
        parts: list[str | Tile] = []
        if rows * columns > 1:
            for row in range(1, rows + 1):
                for column in range(1, columns + 1):
                    parts += [f"{_BORDER}<row_{row}_col_{column}>", tile]
                parts.append("\n")
            parts.append("\n")
        return [*parts, f"{_BORDER}<global-img>", tile, _BORDER]

    def cut(self, image: Image) -> Iterator[Image]:
        for size in self._sizes(*image.size):
            image = self.pixels.resized(image, *size)
        if max(image.size) > (side := self.side):
            for top in range(0, image.height, side):
                for left in range(0, image.width, side):
                    yield image.crop((left, top, left + side, top + side))
        yield self.pixels.resized(image, side, side)


def _rounded_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def _scaled(size: tuple[int, int], longest: int, multiple: int = 1) -> tuple[int, int]:
    """The size in the same proportions, with its shorter edge rounded up to a multiple."""
    ratio, is_wide = size[0] / size[1], size[0] >= size[1]
    shorter = int(longest / ratio if is_wide else longest * ratio)
    shorter = _rounded_up(shorter, multiple) or 1
    return (longest, shorter) if is_wide else (shorter, longest)


# How transformers stores them.

_DEFAULTS = {
    "num_hidden_layers": 12,
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "image_size": 224,
    "patch_size": 32,
}


def idefics3_keys(config: ConfigValue, processor: ConfigValue) -> dict[str, Any]:
    keys = vit.siglip_keys(config, _DEFAULTS)
    side, stated = keys["vision.image_size"], processor["max_image_size"]["longest_edge"]
    if stated.count(side) != side:
        stated.reject(f"the tower's image size, {side}")
    longest_edge = processor["size"]["longest_edge"].count(4 * side)
    return keys | {
        "vision.projection_dim": config["text_config"]["hidden_size"].count(),
        "vision.projector.scale_factor": config["scale_factor"].count(2),
        "vision.preproc_image_size": longest_edge if processor["do_resize"].flag(True) else 0,
        "vision.image_splitting": processor["do_image_splitting"].flag(True),
        **pixel_keys(processor, Resampling.LANCZOS),
    }


IDEFICS3 = TowerLayout(
    model_types=["idefics3", "smolvlm"],
    translate=idefics3_keys,
    tensor_names={**vit.SIGLIP_NAMES, "mm.model.fc": "connector.modality_projection.proj"},
    layer_prefix="vision_model.encoder.layers.{}.",
)
TOWERS = [Tower("idefics3", forward, [IDEFICS3])]
