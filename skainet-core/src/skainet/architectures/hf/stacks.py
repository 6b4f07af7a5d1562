"""Takes the matrices out of stacks of experts that no kernel can read where they lie.

Each result is a copy, made when its data is first used. `rows` picks the rows to keep.
"""

from functools import partial

import numpy as np

from skainet.errors import ModelFileError
from skainet.tensors import Bytes, PackedTensor, encoding_named


def transposed(stack: PackedTensor, rows: slice) -> list[PackedTensor]:
    """The matrices of a dense stack that is stored as (expert, column, row)."""
    if len(stack.shape) != 3 or not all(stack.shape):
        raise ModelFileError(f"The tensor {stack.name} cannot have the shape {stack.shape}.")
    count, n_columns, n_rows = stack.shape

    def read(expert: int) -> Bytes:
        values = stack.data.view(f"u{stack.encoding.block_bytes}").reshape(stack.shape)
        return np.ascontiguousarray(values[expert].T[rows]).view(np.uint8)

    shape = len(range(n_rows)[rows]), n_columns
    reads = (partial(read, expert) for expert in range(count))
    return [PackedTensor(stack.name, shape, stack.encoding, each, "transposed") for each in reads]


def mxfp4(codes: PackedTensor, scales: PackedTensor | None, rows: slice) -> list[PackedTensor]:
    """The matrices of an MXFP4 stack, whose scales are stored as (expert, row, block).

    There, byte i of a block holds values 2i and 2i + 1. In GGUF's encoding, the scale comes first,
    and then byte i holds values i and i + 16.
    """
    if (
        scales is None
        or len(scales.shape) != 3
        or not all(scales.shape)
        or codes.shape != (*scales.shape, 16)
        or {codes.encoding.name, scales.encoding.name} != {"U8"}
    ):
        raise ModelFileError(f"The MXFP4 tensor {codes.name} lacks scales that fit its shape.")
    count, n_rows, n_blocks = scales.shape

    def read(expert: int) -> Bytes:
        pairs = codes.data.reshape(codes.shape)[expert, rows]
        first, second = pairs[..., :8].copy(), pairs[..., 8:].copy()  # contiguous is far quicker
        blocks = np.empty((len(pairs), n_blocks, 17), np.uint8)
        blocks[..., 0] = scales.data.reshape(scales.shape)[expert, rows]
        pairs_of_bytes = blocks[..., 1:].view("<u2")
        low, high = (first & 15) | (second << 4), (first >> 4) | (second & 0xF0)
        pairs_of_bytes[...] = low | high.astype(np.uint16) << 8
        return blocks

    shape, encoding = (len(range(n_rows)[rows]), 32 * n_blocks), encoding_named("MXFP4")
    reads = (partial(read, expert) for expert in range(count))
    return [PackedTensor(codes.name, shape, encoding, each, "order of codes") for each in reads]
