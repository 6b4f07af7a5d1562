"""How a tower's pictures are resized and normalised, in the keys of either format."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Any

from skainet.architectures.config import ConfigValue
from skainet.pictures.patches import normalized, patch_rows
from skainet.tensors import Floats

if TYPE_CHECKING:
    from PIL.Image import Image


class Resampling(IntEnum):
    """Pillow's methods, by the numbers that settings give them, without importing Pillow."""

    NEAREST, LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING = range(6)


class Pixels:
    """A tower's treatment of pixels. `resample` applies if the file names no method."""

    def __init__(self, config: ConfigValue, resample: Resampling) -> None:
        self._mean = [each.number(0) for each in config["vision.image_mean"].items(3)]
        self._std = [each.number() for each in config["vision.image_std"].items(3)]
        self._resample = _resampling(config["vision.resample"], resample)

    def resized(self, image: Image, width: int, height: int) -> Image:
        return image.resize((width, height), self._resample)

    def patches(self, image: Image, size: int, group: int) -> Floats:
        """The normalised pixels, as `patch_rows` orders them."""
        return patch_rows(normalized(image, self._mean, self._std), size, group)


def _resampling(stated: ConfigValue, default: Resampling) -> Resampling:
    return Resampling(stated.count(0, most=max(Resampling))) if stated.given else default


def pixel_keys(
    processor: ConfigValue, resample: Resampling, mean: float = 0.5, std: float = 0.5
) -> dict[str, Any]:
    """The keys that `Pixels` reads, from an image processor's settings and these defaults."""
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
        "vision.resample": int(_resampling(processor["resample"], resample)),
    }
