"""Tells whether a GGUF was converted from a given checkpoint, so that `convert` may replace it."""

import numpy as np

from skainet.architectures.conversion import to_gguf
from skainet.architectures.heads.registry import find_head
from skainet.backends.packing import Packer, is_searched
from skainet.formats.checkpoint import Checkpoint
from skainet.tensors import PackedTensor

_N_COMPARED_ROWS = 16


def is_conversion(existing: Checkpoint, source: Checkpoint) -> bool:
    """Whether a GGUF could be made again from `source`, going by a few rows of every tensor."""
    architecture, _, tensors = to_gguf(source, with_head=all(map(find_head, (existing, source))))
    return architecture == existing.architecture and holds_tensors(existing, tensors)


def holds_tensors(existing: Checkpoint, tensors: dict[str, PackedTensor]) -> bool:
    """Whether one GGUF file has just these tensors, in any encoding. It empties `tensors`."""
    if len(existing.files) != 1 or tensors.keys() != existing.tensors.keys():
        return False
    return all(
        _is_encoding_of(tensor, tensors.pop(name)) for name, tensor in existing.tensors.items()
    )


def uncalibrated_row(matrix: PackedTensor) -> int:
    """The one row that is never calibrated, so that it shows which weights a file was made from."""
    return matrix.n_rows // 2


def _is_encoding_of(stored: PackedTensor, original: PackedTensor) -> bool:
    """Whether a stored tensor is what `convert` would make of the original, in a few rows."""
    if stored.shape != original.shape:
        return False
    encoding, row = stored.encoding, uncalibrated_row(stored)
    if encoding != original.encoding and is_searched(encoding):
        expected = Packer().packed(original.rows(row, row + 1), encoding).data
        if np.array_equal(stored.data[row], expected[0]):
            return True
    rows = slice(None, None, -(-stored.n_rows // _N_COMPARED_ROWS))
    expected = original.data[rows]
    if encoding != original.encoding:  # plain rounding, which files of 0.1.0 have at any width
        try:
            expected = encoding.encode(original.encoding.decode(np.ascontiguousarray(expected)))
        except NotImplementedError:  # another program has made it
            return False
    return np.array_equal(stored.data[rows], expected)
