"""A model's identity by content, from a few megabytes of it. Stored results depend on each bit."""

import hashlib
from collections.abc import Iterator

from skainet.formats.checkpoint import Checkpoint
from skainet.formats.extents import TensorFile
from skainet.formats.files import reading
from skainet.formats.hub.selection import SMALL_FILES, settings_files
from skainet.formats.safetensors_reading import PROCESSOR_FILES
from skainet.formats.vocabulary import DEFINITION_FILES

_PIECES_PER_TENSOR = 4
_PIECE_BYTES = 16 << 10


def fingerprint_of(checkpoint: Checkpoint) -> str:
    """The SHA-256, in hex, of the headers, the settings, the tokenizer and part of each tensor."""
    digest = hashlib.sha256()
    with reading(checkpoint.path):
        for file in checkpoint.files:
            for piece in _pieces(file):
                digest.update(piece)
        if checkpoint.format == "safetensors":
            folder = checkpoint.path
            paths = (
                path for name in (*SMALL_FILES, *DEFINITION_FILES) for path in folder.glob(name)
            )
            for name in settings_files(sorted(p.relative_to(folder).as_posix() for p in paths)):
                if name not in PROCESSOR_FILES:  # results stored by 0.1.0 were keyed without them
                    digest.update((folder / name).read_bytes())
    return digest.hexdigest()


def _pieces(file: TensorFile) -> Iterator[bytes]:
    """The header, and evenly spaced pieces from each tensor's first byte to its last."""
    yield file.mapping.read_at(0, min((extent.start for extent in file.extents), default=0))
    for extent in file.extents:
        n_bytes = extent.end - extent.start
        if n_bytes <= _PIECES_PER_TENSOR * _PIECE_BYTES:
            yield file.mapping.read_at(extent.start, n_bytes)
            continue
        for index in range(_PIECES_PER_TENSOR):
            offset = (n_bytes - _PIECE_BYTES) * index // (_PIECES_PER_TENSOR - 1)
            yield file.mapping.read_at(extent.start + offset, _PIECE_BYTES)
