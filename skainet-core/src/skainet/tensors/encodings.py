"""The ways in which a row of weights is stored, under GGUF's names."""

from dataclasses import dataclass
from functools import cache, cached_property

import gguf
import numpy as np
from numpy.typing import NDArray

from skainet.errors import ArgumentError, UnsupportedModelError


@dataclass(frozen=True)
class Encoding:
    """A row is a run of blocks, each holding `block_size` values in `block_bytes` bytes."""

    name: str
    block_size: int
    block_bytes: int
    ggml_type: int = -1
    """Its number in a GGUF file."""

    def __str__(self) -> str:
        return self.name

    def row_bytes(self, n_values: int) -> int:
        """The size of a row of `n_values`, which must be whole blocks."""
        return n_values // self.block_size * self.block_bytes

    @cached_property
    def can_decode(self) -> bool:
        """False for integers, and for the block types that gguf has no decoder for."""
        try:
            self.decode(np.zeros((1, self.block_bytes), np.uint8))
        except UnsupportedModelError:
            return False
        return True

    def decode(self, rows: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Exact values: (..., bytes of a row) to (..., values of a row). F32 is not copied."""
        if levels := _LEVELS.get(self.name):
            return self._decode_levels(rows, levels)
        try:
            values = gguf.dequantize(rows, gguf.GGMLQuantizationType[self.name])
        except (KeyError, NotImplementedError):
            raise UnsupportedModelError(f"The tensor type {self} cannot be decoded.") from None
        return np.asarray(values, np.float32)

    def _decode_levels(
        self, rows: NDArray[np.uint8], levels: tuple[int, ...]
    ) -> NDArray[np.float32]:
        blocks = np.ascontiguousarray(rows).reshape(-1, self.block_bytes)
        shifts = np.arange(0, 8, len(levels).bit_length() - 1, dtype=np.uint8)
        codes = (blocks[:, 2:, None] >> shifts & len(levels) - 1).reshape(-1, self.block_size)
        values = np.array(levels, np.float32)[codes] * blocks[:, :2].view("<f2")
        return np.asarray(values, np.float32).reshape(*rows.shape[:-1], -1)

    def encode(self, rows: NDArray[np.float32]) -> NDArray[np.uint8]:
        """The inverse of `decode`, rounding; gguf cannot encode the K and IQ types."""
        packed = gguf.quantize(rows, gguf.GGMLQuantizationType[self.name])
        return np.ascontiguousarray(packed).view(np.uint8)


_LEVELS = {"Q1_0": (-1, 1), "Q2_0": (-1, 0, 1, 2)}
"""gguf decodes neither. A block is an F16 scale and indices of these levels, low bits first."""
_KNOWN = {
    kind.name: Encoding(kind.name, *sizes, kind.value)
    for kind, sizes in gguf.GGML_QUANT_SIZES.items()
} | {"Q2_0": Encoding("Q2_0", 64, 18, 42)}
_NAMES = {encoding.ggml_type: name for name, encoding in _KNOWN.items()}
F32 = _KNOWN["F32"]


@cache
def encodings() -> tuple[Encoding, ...]:
    """Every encoding that can be decoded."""
    return tuple(encoding for encoding in _KNOWN.values() if encoding.can_decode)


@cache
def encoding_named(name: str) -> Encoding:
    """The encoding with this name, in any letter case."""
    encoding = _KNOWN.get(name.upper())
    if encoding is None or not encoding.can_decode:
        names = ", ".join(known.name for known in encodings())
        raise ArgumentError(f"{name!r} is not an encoding that can be read; these are: {names}.")
    return encoding


def type_name(ggml_type: int) -> str:
    """The name of a GGUF file's tensor type, or its number if it is unknown."""
    return _NAMES.get(ggml_type, str(ggml_type))
