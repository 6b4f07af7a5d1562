"""Reference matmuls that round activations as a kernel does, so that it can be checked tightly.

Against exact arithmetic such a kernel is about 1% off, which would hide a small bug. These
references round in the same way, and are otherwise exact. They are never registered as providers.
None relies on a BLAS. Each takes x as (rows, columns) and gives x @ weight.T.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skainet.tensors import Bytes, Encoding, Floats, PackedTensor, encoding_named

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Rounding:
    """What a provider does to activations before it multiplies them. By default, nothing."""

    int8: bool = False
    """For weights in blocks: `quantize_activations`, in blocks of `activation_block`."""
    bfloat16: bool = False
    """For BF16 weights: to the nearest BF16, ties to even."""


def activation_block(encoding: Encoding) -> int:
    """How many activations share a scale. It is 32 where each 32 weights have one float scale."""
    return 256 if encoding.block_size == 256 or encoding.name == "NVFP4" else 32


def quantize_activations(x: Floats, block_size: int) -> tuple[Integers, Floats]:
    """Round to int8 in float32: codes as (rows, blocks, block_size), scales as (rows, blocks).

    scale = max|x| / 127, and code = x * (127 / max|x|), rounded to even and clamped to 127.
    """
    blocks = np.asarray(x, np.float32).reshape(len(x), -1, block_size)
    largest = np.abs(blocks).max(axis=2)
    inverse = np.divide(127, largest, out=np.zeros_like(largest), where=largest > 0)
    codes = np.rint(blocks * inverse[:, :, None]).clip(-127, 127)
    return codes.astype(np.int64), largest / 127


def _half(blocks: Bytes, offset: int) -> NDArray[np.float64]:
    return blocks[..., offset : offset + 2].copy().view("<f2")[..., 0].astype(np.float64)


def _blocks(weight: PackedTensor) -> Bytes:
    return weight.data.reshape(weight.n_rows, -1, weight.encoding.block_bytes)


def _block_sums(activations: Integers, codes: Integers, group_scales: Integers) -> Integers:
    """(x row, weight row, block): each group's exact dot product times its scale, summed."""
    groups = (*group_scales.shape[1:], -1)
    dots = np.einsum(
        "mbgi,nbgi->mnbg",
        activations.reshape(len(activations), *groups),
        codes.reshape(len(codes), *groups),
    )
    return np.asarray((dots * group_scales).sum(axis=3))


def _sum_blocks(products: NDArray[np.float64], activation_scales: Floats) -> Floats:
    return np.asarray((products * activation_scales[:, None, :]).sum(axis=2), np.float32)


def q4_k_matmul(x: Floats, weight: PackedTensor) -> Floats:
    """The reference matmul for Q4_K weights and int8 activations.

    A block is d and dmin (F16), 12 bytes of scales and mins, and 128 bytes of 4-bit codes.

    In each of 8 groups of 32, value = d * scale * code - dmin * min.
    """
    blocks = _blocks(weight)
    # Groups 0-3 have their 6 bits in a byte; groups 4-7, in a nibble and that byte's top 2 bits.
    scale_bytes, min_bytes, nibbles = np.split(blocks[..., 4:16].astype(np.int64), 3, axis=-1)
    scales = np.concatenate([scale_bytes & 63, (nibbles & 15) | (scale_bytes >> 6 << 4)], axis=-1)
    mins = np.concatenate([min_bytes & 63, (nibbles >> 4) | (min_bytes >> 6 << 4)], axis=-1)
    # Each 32 bytes hold one group in their low nibbles and the next in their high ones.
    pairs = blocks[..., 16:].astype(np.int64).reshape(len(blocks), -1, 4, 1, 32)
    codes = np.concatenate([pairs & 15, pairs >> 4], axis=3)

    activations, activation_scales = quantize_activations(x, 256)
    products = _half(blocks, 0) * _block_sums(activations, codes, scales)
    offsets = _half(blocks, 2) * _block_sums(activations, np.ones_like(codes), mins)
    return _sum_blocks(products - offsets, activation_scales)


def q6_k_matmul(x: Floats, weight: PackedTensor) -> Floats:
    """The reference matmul for Q6_K weights and int8 activations.

    A block is 128 bytes of low nibbles, 64 of high bit pairs, 16 int8 scales and d (F16).

    In each of 16 groups of 16, value = d * scale * (code - 32).
    """
    blocks = _blocks(weight)
    # For each half of a block: 64 bytes give 2 runs of 64 nibbles, and 32 give 4 runs of 32 pairs.
    low = blocks[..., :128].reshape(len(blocks), -1, 2, 1, 64) >> np.array([[0], [4]])
    high = blocks[..., 128:192].reshape(len(blocks), -1, 2, 1, 32) >> np.array([[0], [2], [4], [6]])
    codes = (low.reshape(high.shape) & 15) | ((high & 3) << 4)
    scales = blocks[..., 192:208].view(np.int8).astype(np.int64)

    activations, activation_scales = quantize_activations(x, 256)
    products = _half(blocks, 208) * _block_sums(activations, codes - 32, scales)
    return _sum_blocks(products, activation_scales)


def _exact_matmul(x: NDArray[np.floating], weight: PackedTensor) -> Floats:
    return np.asarray(np.einsum("mk,nk->mn", x, weight.decode(), dtype=np.float64), np.float32)


def q8_activation_matmul(x: Floats, weight: PackedTensor) -> Floats:
    """The reference matmul with int8 activations for any encoding in blocks.

    float64 holds each block's sum all but exactly, so this needs only the encoding's decoder.
    """
    size, columns = activation_block(weight.encoding), x.shape[1]
    codes, scales = quantize_activations(np.pad(x, ((0, 0), (0, -columns % size))), size)
    return _exact_matmul((codes * scales[:, :, None]).reshape(len(x), -1)[:, :columns], weight)


def reference_matmul(x: Floats, weight: PackedTensor, rounding: Rounding) -> Floats:
    """The product that a provider with this rounding must give, for any encoding."""
    if rounding.int8 and weight.encoding.block_size > 1:
        in_integers = {"Q4_K": q4_k_matmul, "Q6_K": q6_k_matmul}
        return in_integers.get(weight.encoding.name, q8_activation_matmul)(x, weight)
    if rounding.bfloat16 and weight.encoding == encoding_named("BF16"):
        x = weight.encoding.decode(weight.encoding.encode(x))
    return _exact_matmul(x, weight)
