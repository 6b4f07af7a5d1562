"""Turns pixels into the rows that a tower reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from skainet.tensors import Floats, Ints

if TYPE_CHECKING:
    from PIL.Image import Image


def normalized(image: Image, mean: Sequence[float], std: Sequence[float]) -> Floats:
    """(pixels / 255 - mean) / std, as (height, width, channel), rounded as transformers does."""
    levels = (np.arange(256) * (1 / 255)).astype(np.float32)[:, None]
    table = (levels - np.array(mean, np.float32)) / np.array(std, np.float32)
    pixels = np.asarray(image)
    return np.stack([table[:, channel][pixels[..., channel]] for channel in range(3)], axis=-1)


def in_groups(grid: NDArray[Any], group: int) -> NDArray[Any]:
    """A (rows, columns, ...) grid as a list in which each square of `group`² cells is adjacent."""
    rows, columns, *cell = grid.shape
    squares = grid.reshape(rows // group, group, columns // group, group, *cell).swapaxes(1, 2)
    return squares.reshape(rows * columns, *cell)


def grid_positions(rows: int, columns: int, group: int = 1) -> Ints:
    """The row and the column of each cell of a grid, ordered by `in_groups`."""
    return in_groups(np.indices((rows, columns), np.int32).transpose(1, 2, 0), group)


def patch_rows(pixels: Floats, size: int, group: int = 1) -> Floats:
    """A row for each patch, ordered by `in_groups`, with columns by channel, line and pixel."""
    height, width, channels = pixels.shape
    grid = pixels.reshape(height // size, size, width // size, size, channels)
    return in_groups(grid.transpose(0, 2, 4, 1, 3), group).reshape(-1, channels * size * size)
