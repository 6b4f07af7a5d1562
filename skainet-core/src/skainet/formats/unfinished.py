"""Noticing a download that was given its full size beforehand, and then interrupted.

Such a file ends in zeros. So can a sound one: in matrices that are zero on purpose, or in the
rows of a padded or sparse vocabulary. Of a file that does not, only the last bytes are read.
"""

import mmap
from math import prod

import numpy as np

from skainet.errors import ModelFileError
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.extents import Extent, TensorFile
from skainet.formats.vocabulary import Kind

_FEWEST_ZEROS = 4096
_MOST_ZERO_ROW_BYTES = 4 << 20
_GAP = 32  # trained weights do not hold this many zero bytes in a row by chance
_WIDEST_VALUE = 4  # fewer zero bytes may be the end of a row's last value
_WINDOW = 1 << 16


def refuse_unfinished(checkpoint: Checkpoint) -> None:
    """Raises if one of the files ends in zeros that no sound model explains."""
    for file in checkpoint.files:
        if _is_unfinished(file, checkpoint):
            raise ModelFileError(
                f"{file.path} ends in zeros where weights should be, as an interrupted download "
                "does; download it again."
            )


def _is_unfinished(file: TensorFile, checkpoint: Checkpoint) -> bool:
    blank: list[Extent] = []
    for extent in sorted(file.extents, key=lambda extent: -extent.start):
        if extent.name not in checkpoint.tensors:
            continue
        if (end := _end_of_values(file.mapping, extent)) > extent.start:
            return _breaks_off(file.mapping, extent, end, checkpoint)
        if not extent.name.endswith("bias"):  # these are often zero
            blank.append(extent)
        if len({len(each.shape) > 1 for each in blank}) == 2:  # a matrix, and a norm's weights
            return True
    return False


def _end_of_values(mapping: mmap.mmap, extent: Extent) -> int:
    """The position after a tensor's last byte that is not zero, or else its start."""
    for stop in range(extent.end, extent.start, -_WINDOW):
        start = max(extent.start, stop - _WINDOW)
        if values := mapping[start:stop].rstrip(b"\0"):
            return start + len(values)
    return extent.start


def _breaks_off(mapping: mmap.mmap, extent: Extent, end: int, checkpoint: Checkpoint) -> bool:
    """Whether a dense matrix stops within a row, or megabytes before the rows that it needs."""
    if len(extent.shape) < 2 or len(mapping) - end < _FEWEST_ZEROS:
        return False
    row_bytes = extent.encoding.row_bytes(extent.shape[-1])
    before = mapping[max(extent.start, end - _WINDOW - row_bytes) : end]
    if len(before) < row_bytes or bytes(_GAP) in before:  # sparse, or its rows are padded
        return False
    rest_of_row = (extent.end - end) % row_bytes
    if rest_of_row >= _WIDEST_VALUE and bytes(rest_of_row) not in before:
        return True
    if extent.end - end < _MOST_ZERO_ROW_BYTES:  # which spares reading the tokenizer
        return False
    needed_end = extent.start + _needed_rows(extent, checkpoint) * row_bytes
    return needed_end - end >= _MOST_ZERO_ROW_BYTES


def _needed_rows(extent: Extent, checkpoint: Checkpoint) -> int:
    """All, unless it has a row for each token: those after the last ordinary one may be padding."""
    n_rows = prod(extent.shape[:-1])
    ordinary = np.flatnonzero(checkpoint.tokenizer().kinds == Kind.NORMAL)
    return min(n_rows, int(ordinary.max(initial=0)) + 1)
