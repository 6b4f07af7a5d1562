"""Noticing the holes of zeros that an unfinished download leaves, in its middle or at its end.

Sound models have zeros too: blank biases and matrices, padding rows, dead neurons. But those fill
whole rows and never a norm's scale, whereas a hole starts and ends wherever the download broke off:
within a row, or else on the disk's blocks or at the file's end.
"""

import re
from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from skainet.errors import ModelFileError
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.extents import Extent, TensorFile
from skainet.formats.mapped import MappedFile
from skainet.formats.vocabulary import TokenType
from skainet.tensors import PackedTensor

_N_PROBES = 4096
"""Of a whole model, apart from those at the ends of tensors."""
_LONGEST_STRIDE = 1_000_000  # downloads come in pieces of 1 MiB or more
_SHORTEST_HOLE = 2048
_DISK_BLOCK = 4096
_LONGEST_BLANK_END = 4 << 20
_HAS_TOKEN_ROWS = re.compile(r"embe?d|lm_head|^output\.")
_GAP = bytes(32)  # trained weights do not hold this many zero bytes in a row by chance
_WIDEST_VALUE = 4  # fewer zero bytes may belong to a row's first or last value
_WINDOW = 1 << 16


def refuse_holes(checkpoint: Checkpoint, used: Iterable[PackedTensor]) -> None:
    """Raise if zeros cover a norm's scale, cut a row, or take rows as a download would.

    `used` are the tensors as the model takes them, in which a norm is no longer an offset from one.
    """
    for tensor in used:
        if _is_scale(tensor.name, tensor.shape) and not tensor.data.any():
            raise _hole(checkpoint.path, tensor.name)
    n_bytes = sum(len(file.mapping) for file in checkpoint.files)
    stride = min(max(_SHORTEST_HOLE, n_bytes // _N_PROBES), _LONGEST_STRIDE)
    for file in checkpoint.files:
        for extent in _weights(file, checkpoint):
            for start, end in _runs_of_zeros(file.mapping, extent, stride):
                if _cuts_a_row(file.mapping, extent, start, end) or (
                    _is_like_a_download(file, extent, start, end, checkpoint)
                ):
                    raise _hole(file.path, extent.name)


def _hole(path: object, tensor: str) -> ModelFileError:
    return ModelFileError(
        f"{path} has zeros where the weights of {tensor} should be, as an interrupted download "
        "does; download it again."
    )


def _is_scale(name: str, shape: tuple[int, ...]) -> bool:
    module, _, role = name.lower().rpartition(".")
    return prod(shape[:-1]) == 1 and "norm" in module and role in ("weight", "gamma")


def _weights(file: TensorFile, checkpoint: Checkpoint) -> Iterator[Extent]:
    """The matrices. A vector has no rows by which to judge its zeros."""
    for extent in file.extents:
        is_weight = extent.name in checkpoint.tensors and extent.encoding.can_decode
        if is_weight and prod(extent.shape[:-1]) > 1:
            yield extent


def _runs_of_zeros(file: MappedFile, extent: Extent, stride: int) -> Iterator[tuple[int, int]]:
    """The start and end of each run that a probe falls into, followed a little past the tensor."""
    floor, ceiling = (
        max(0, extent.start - _SHORTEST_HOLE),
        min(len(file), extent.end + _SHORTEST_HOLE),
    )
    last, end = extent.end - len(_GAP), extent.start
    for probe in (*range(extent.start, last, stride), last):
        if probe >= end and file.read_at(probe, len(_GAP)) == _GAP:
            start = probe - _count_zeros(file, probe, floor)
            end = probe + _count_zeros(file, probe, ceiling)
            yield start, end


def _count_zeros(file: MappedFile, origin: int, limit: int) -> int:
    """How many zero bytes lead from `origin` towards `limit`, which may lie before it."""
    count = 0
    while n_bytes := min(_WINDOW, abs(limit - origin) - count):
        if limit > origin:
            rest = file.read_at(origin + count, n_bytes).lstrip(b"\0")
        else:
            rest = file.read_at(origin - count - n_bytes, n_bytes).rstrip(b"\0")
        count += n_bytes - len(rest)
        if rest:
            break
    return count


def _cuts_a_row(file: MappedFile, extent: Extent, start: int, end: int) -> bool:
    """Whether a long run starts or ends within a row, next to a row's length of dense values."""
    row_bytes = extent.encoding.row_bytes(extent.shape[-1])
    if end - start < max(_SHORTEST_HOLE, row_bytes):
        return False
    start, end = max(start, extent.start), min(end, extent.end)
    reach = row_bytes + _SHORTEST_HOLE
    before, after = max(extent.start, start - reach), min(extent.end, end + reach)
    edges = (
        ((extent.start - start) % row_bytes, file.read_at(before, start - before)),
        ((end - extent.start) % row_bytes, file.read_at(end, after - end)),
    )
    return any(
        n_lost >= _WIDEST_VALUE and len(beside) >= row_bytes and _GAP[:n_lost] not in beside
        for n_lost, beside in edges
    )


def _is_like_a_download(
    file: TensorFile, extent: Extent, start: int, end: int, checkpoint: Checkpoint
) -> bool:
    """Whether blank rows that the model needs lie on the disk's blocks, or end the file.

    A sound file may end in some, but not in megabytes of them, nor in rows and then a norm.
    """
    row_bytes = extent.encoding.row_bytes(extent.shape[-1])
    if min(end, extent.end) - max(start, extent.start) < 2 * row_bytes:  # a dead neuron, or sparse
        return False
    is_at_the_end = end >= extent.end and _is_blank_from(file.mapping, end)
    if is_at_the_end and any(_is_scale(e.name, e.shape) for e in file.extents if e.start > start):
        least_bytes = 1
    elif start <= extent.start and end >= extent.end:  # a blank matrix
        return False
    elif -start % _DISK_BLOCK < _WIDEST_VALUE and (
        is_at_the_end or end % _DISK_BLOCK < _WIDEST_VALUE
    ):
        least_bytes = _DISK_BLOCK
    elif is_at_the_end:
        least_bytes = _LONGEST_BLANK_END
    else:
        return False
    first = max(0, -((extent.start - start) // row_bytes))
    rows = range(first, (min(end, extent.end) - extent.start) // row_bytes)
    if len(rows) * row_bytes < least_bytes:  # which spares reading the tokenizer
        return False
    return _n_needed(rows, extent, checkpoint) * row_bytes >= least_bytes


def _is_blank_from(file: MappedFile, start: int) -> bool:
    return _count_zeros(file, len(file), start) == len(file) - start


def _n_needed(rows: range, extent: Extent, checkpoint: Checkpoint) -> int:
    """All of the rows, unless they stand for tokens: only ordinary ones are sure to be trained."""
    if not _HAS_TOKEN_ROWS.search(extent.name):
        return len(rows)
    types = checkpoint.read_vocabulary().token_types[rows.start : rows.stop]
    return int(np.count_nonzero(np.isin(types, (TokenType.NORMAL, TokenType.BYTE))))
