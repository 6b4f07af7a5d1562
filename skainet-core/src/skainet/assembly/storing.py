"""Opens a model's prefix store, under a digest of all that decides the bits in its caches."""

import hashlib
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import xxhash

from skainet.assembly.options import DEFAULT_STORE_BYTES, LoadOptions
from skainet.assembly.prepared import Prepared
from skainet.errors import ArgumentError
from skainet.formats import Checkpoint
from skainet.formats.extents import TensorFile
from skainet.formats.files import quoted, reading
from skainet.formats.mapped import version_of
from skainet.graph import Value
from skainet.runtime.counts import parse_size
from skainet.runtime.lowering import Lowered
from skainet.runtime.store.folder import FORMAT_VERSION, EntryFolder
from skainet.runtime.store.manager import PrefixStore

_PIECE_BYTES = 1 << 20
_DIGEST_GRACE_NS = 30 * 24 * 3600 * 10**9
"""A file's hash is dear and tiny, so eviction takes it for a month younger than it is."""
_CODE_SUFFIXES = (".py", ".so", ".pyd", ".dylib", ".dll")


def open_folder(options: LoadOptions) -> EntryFolder:
    """Open the folder of options that have a `prefix_store`."""
    path = options["prefix_store"]
    assert path is not None
    limit = parse_size(options.get("prefix_store_size") or DEFAULT_STORE_BYTES)
    try:
        return EntryFolder(Path(path).expanduser(), limit)
    except ArgumentError:
        raise
    except (RuntimeError, ValueError) as error:  # an unknown ~user, or a NUL
        raise ArgumentError(f"prefix_store cannot be {quoted(str(path))}: {error}") from None


def content_digests(checkpoint: Checkpoint, folder: EntryFolder) -> list[bytes]:
    """A hash of each file of weights."""
    with reading(checkpoint.path):
        return [_content_digest(file, folder) for file in checkpoint.files]


def open_store(prepared: Prepared) -> PrefixStore:
    """Open the store of a model whose weights, and whose head's, have been brought in."""
    folder, checkpoints = open_folder(prepared.options), prepared.graphs.checkpoints
    files = [file for each in checkpoints for file in each.files]
    contents = [content_digests(each, folder) for each in checkpoints]
    parts = [FORMAT_VERSION, *contents, *_graph(prepared.lowered), *_build(prepared.lowered)]
    if not prepared.lowered.batch_invariant:
        parts += [prepared.threads, np.__version__]
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return PrefixStore(
        folder, digest, prepared.threads, lambda: any(f.mapping.has_changed() for f in files)
    )


def _content_digest(file: TensorFile, folder: EntryFolder) -> bytes:
    """A hash of every byte of a file. The store remembers it for as long as the file is untouched.

    A fingerprint would not do: it samples, and so misses an edit to a few rows.
    """
    version = version_of(file.mapping.descriptor)
    name, digest = hashlib.sha256(repr(version).encode()).hexdigest(), np.empty(16, np.uint8)
    used_ns = time.time_ns() + _DIGEST_GRACE_NS
    if folder.read_into(name, [digest]):
        folder.touch(name, used_ns)
    else:
        starts = range(0, version.size, _PIECE_BYTES)
        pieces = (file.mapping.read_at(start, _PIECE_BYTES) for start in starts)
        digest[:] = np.frombuffer(_hash(pieces), np.uint8)
        folder.write(name, digest, used_ns)
    return digest.tobytes()


def _graph(lowered: Lowered) -> Iterator[object]:
    """Each op with its attributes, cache spec and operands, and the weights made at load."""
    numbers: dict[Value, int] = {}
    for node in lowered.graph.nodes:
        operands = (*node.inputs, *node.outputs)
        yield node.op, [numbers.setdefault(value, len(numbers)) for value in operands]
    for tensor in lowered.graph.tensors:
        if tensor.adapter or tensor.n_rows == 1:  # such as RoPE's frequencies for this context
            yield _hash([np.ascontiguousarray(tensor.data).data])


def _build(lowered: Lowered) -> Iterator[object]:
    """Which provider runs each op, on what instructions, and the code of it and of the core."""
    packages = {"skainet"}
    for part in lowered.runs:
        yield part.provider.name, part.provider.instruction_set(), len(part.run.nodes)
        packages.add(type(part.provider).__module__.partition(".")[0])
    for package in sorted(packages):
        yield _hash(path.read_bytes() for path in _code_files(package))


def _code_files(package: str) -> list[Path]:
    module = sys.modules[package]
    paths = [path for root in getattr(module, "__path__", ()) for path in Path(root).rglob("*")]
    paths = paths or [Path(getattr(module, "__file__", None) or "")]
    return sorted(path for path in paths if path.suffix in _CODE_SUFFIXES)


def _hash(pieces: Iterable[bytes | memoryview]) -> bytes:
    digest = xxhash.xxh3_128()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()
