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
        try:
            values = gguf.dequantize(rows, gguf.GGMLQuantizationType[self.name])
        except (KeyError, NotImplementedError):
            raise UnsupportedModelError(f"The tensor type {self} cannot be decoded.") from None
        return np.asarray(values, np.float32)

    def encode(self, rows: NDArray[np.float32]) -> NDArray[np.uint8]:
        """The inverse of `decode`, rounding; gguf cannot encode the K and IQ types."""
        packed = gguf.quantize(rows, gguf.GGMLQuantizationType[self.name])
        return np.ascontiguousarray(packed).view(np.uint8)


_KNOWN = {kind.name: Encoding(kind.name, *sizes) for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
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
