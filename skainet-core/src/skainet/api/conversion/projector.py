"""The second file of a conversion: the model's vision tower, as an `mmproj` file beside it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from skainet.api.conversion import gguf_output
from skainet.architectures.mixtures import recode_at_load
from skainet.architectures.provenance import holds_tensors
from skainet.architectures.vision.loading import build_tower
from skainet.architectures.weights import Recode
from skainet.errors import SkainetError
from skainet.formats import Checkpoint, projectors
from skainet.formats.atomic import atomically
from skainet.formats.gguf.writing import typed
from skainet.formats.holes import refuse_holes
from skainet.formats.watch import Check
from skainet.runtime.threads import thread_count
from skainet.tensors import F32, PackedTensor

_log = logging.getLogger(__name__)
_FLOAT_TYPES = ("F32", "F16", "BF16")


@contextmanager
def projector_beside(
    out: Path, model: Checkpoint, quantize: str | None, overwrite: bool, check_source: Check
) -> Iterator[tuple[Path | None, int]]:
    """Write the model's tower, if any; yield its path and size. It appears if the block succeeds.

    Any quantisation gives it Q8_0: a tower is small, and fewer bits would make it no quicker.
    """
    name = quantize and (quantize.upper() if quantize.upper() in _FLOAT_TYPES else "Q8_0")
    try:
        source = projectors.tower_source(model)
        contents = source and _contents(source, recode_at_load(name, thread_count()))
    except SkainetError as error:
        _log.warning("The converted model will take only text. %s", error)
        source = contents = None
    if not (source and contents):
        yield None, 0
        return

    def is_conversion(existing: Path) -> bool:
        return holds_tensors(projectors.open_projector(existing), _contents(source, None)[1])

    path, (keys, tensors) = gguf_output.path_beside(out, projectors.FILE_TYPE), contents
    gguf_output.check_replaceable(path, source, overwrite, is_conversion)
    refuse_holes(source, tensors.values())
    metadata = gguf_output.kept_metadata(source) if source.format == "gguf" else typed(keys)
    metadata |= typed(gguf_output.encoding_keys(tensors))
    with atomically(path) as temporary:
        gguf_output.write(temporary, metadata, tensors, source, check_source)
        yield path, temporary.stat().st_size
        gguf_output.check_replaceable(path, source, overwrite, is_conversion)


def quantized_tensors(model: Checkpoint) -> dict[str, PackedTensor]:
    """The tensors of a quantised model's projector. Nothing is read or downloaded."""
    with suppress(SkainetError):
        if not projectors.missing_files(model) and (source := projectors.tower_source(model)):
            return _contents(source, recode_at_load("Q8_0", 1))[1]
    return {}


def _contents(
    source: Checkpoint, recode: Recode | None
) -> tuple[dict[str, Any], dict[str, PackedTensor]]:
    """The keys and the tensors of a tower's `mmproj` file. No tensor is read here."""
    tower, net, _ = build_tower(source, None)
    keys = {
        "general.architecture": projectors.ARCHITECTURE,
        "general.type": projectors.FILE_TYPE,
        "clip.has_vision_encoder": True,
        "clip.projector_type": tower.name,
        **{f"clip.{key}": value for key, value in net.config.value.items()},
    }
    is_gguf = source.dialect == "gguf"
    tensors = {}
    for name, tensor in (source.tensors if is_gguf else net.weights.taken).items():
        assert isinstance(tensor, PackedTensor)
        if name in net.weights.matrices:
            tensors[name] = replace(recode(name, tensor) if recode else tensor, name=name)
        else:
            tensors[name] = replace(tensor if is_gguf else tensor.encoded(F32), name=name)
    return keys, tensors
