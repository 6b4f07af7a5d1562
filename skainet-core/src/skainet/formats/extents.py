"""Where a header says that tensors lie, checked against the file before any is viewed."""

import mmap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np

from skainet.formats.files import damaged, truncated
from skainet.formats.mapped import MappedFile
from skainet.tensors import Encoding, PackedTensor

MAX_PADDING = 1 << 20


@dataclass(frozen=True)
class Extent:
    """Where a tensor is in its file."""

    name: str
    shape: tuple[int, ...]
    encoding: Encoding
    start: int
    """The position of its first byte in the file."""

    @cached_property
    def end(self) -> int:
        return self.start + self.encoding.row_bytes(prod(self.shape))

    def view(self, mapping: mmap.mmap) -> PackedTensor:
        return PackedTensor(
            self.name,
            self.shape,
            self.encoding,
            lambda: np.frombuffer(mapping, np.uint8, self.end - self.start, self.start),
        )


@dataclass(frozen=True)
class TensorFile:
    """A mapped file, and the tensors in it."""

    path: Path
    mapping: MappedFile
    tensors: dict[str, PackedTensor]
    """Views of the mapping, which stays open for as long as any of them lives."""
    extents: Sequence[Extent]


def map_tensors(
    path: Path, mapping: MappedFile, extents: Sequence[Extent], header_end: int, alignment: int = 1
) -> TensorFile:
    """Make views of the tensors of a file, checking that each lies inside it."""
    tensors = {}
    for extent in extents:
        name = extent.name
        if name in tensors:
            raise damaged(path, f"it has the tensor {name} twice")
        if extent.end > len(mapping):
            raise truncated(path, f"the tensor {name}", extent.end, len(mapping))
        tensors[name] = extent.view(mapping)
    _check_tiling(path, mapping, extents, header_end, alignment)
    return TensorFile(path, mapping, tensors, extents)


def joined(shards: Iterable[TensorFile]) -> dict[str, PackedTensor]:
    """The tensors of all of a model's shards, by name."""
    tensors: dict[str, PackedTensor] = {}
    for shard in shards:
        if twice := tensors.keys() & shard.tensors.keys():
            raise damaged(shard.path, f"its tensor {min(twice)} is in an earlier shard too")
        tensors |= shard.tensors
    return tensors


def _check_tiling(
    path: Path, mapping: mmap.mmap, extents: Iterable[Extent], header_end: int, alignment: int
) -> None:
    """Tensors fill the file with no gap or overlap, so a wrong offset, shape or type shows."""
    before, end = "the header", header_end
    for extent in sorted(extents, key=lambda extent: (extent.start, extent.end)):
        if extent.start != aligned(end, alignment):
            raise damaged(
                path,
                f"{before} ends at byte {end:,}, but the tensor {extent.name} starts at "
                f"{extent.start:,}, so an offset, shape or type is wrong",
            )
        before, end = f"the tensor {extent.name}", extent.end
    if not _is_padding(mapping, aligned(end, alignment)):
        raise damaged(
            path,
            f"{len(mapping) - end:,} extra bytes follow {before}, so a count, shape or type is "
            "wrong, or something was appended",
        )


def _is_padding(mapping: mmap.mmap, start: int) -> bool:
    """Whether only a few zeros follow, as when a file is filled up to a whole page."""
    return len(mapping) - start <= MAX_PADDING and not mapping[start:].strip(b"\0")


def aligned(position: int, alignment: int) -> int:
    return position + -position % alignment
