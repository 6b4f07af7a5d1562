"""`convert`: writes any model as one GGUF file."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from skainet.api import gguf_output
from skainet.api.defaults import (
    GGUF_SAMPLING_KEYS,
    GGUF_SUPPRESS_KEY,
    default_sampling,
    suppressed_tokens,
)
from skainet.api.projector_conversion import projector_beside
from skainet.architectures import open_supported, to_gguf
from skainet.architectures.conversion import is_conversion
from skainet.architectures.heads.registry import is_head_alone
from skainet.architectures.weights import target_encoding
from skainet.assembly.heads import describe_with_head
from skainet.engine.options import SamplingOptions
from skainet.errors import SkainetError
from skainet.formats import Checkpoint, Source, open_checkpoint
from skainet.formats.atomic import atomically
from skainet.formats.gguf_writing import typed
from skainet.formats.holes import refuse_holes
from skainet.formats.sources import local_path
from skainet.formats.watch import Watch
from skainet.text.export import exported

_log = logging.getLogger(__name__)


def convert(
    source: Source,
    out: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write any source that `load` takes as one GGUF file, and return that file's path.

    `quantize` is the encoding of the matrices: F32, F16, BF16, Q8_0, Q5_1, Q5_0, Q4_1 or Q4_0. By
    default they keep their own. `out` appears whole or not at all. It replaces an earlier
    conversion of the same weights, another GGUF only with `overwrite`, and never any other file.
    A vision tower goes into a second file beside it, whose name starts with "mmproj-". A
    prediction head stays inside the file, or beside it, under a name that starts with "mtp-".
    """
    target_encoding(quantize)  # a bad argument should not wait for a download
    path = local_path(out)
    with atomically(path) as draft, Watch().reading() as check_source:
        checkpoint = open_supported(source)
        _check_replaceable(path, checkpoint, overwrite)
        head = None if is_head_alone(checkpoint) else describe_with_head(checkpoint)[1]
        architecture, settings, tensors = to_gguf(
            checkpoint, quantize, with_head=head is checkpoint
        )
        refuse_holes(checkpoint, tensors.values())
        if checkpoint.format == "gguf":
            metadata = gguf_output.kept_metadata(checkpoint)
        else:
            general = {"general.architecture": architecture, **_sampling_keys(checkpoint)}
            metadata = typed(general | settings | exported(checkpoint.read_vocabulary()))
        if quantize or checkpoint.format != "gguf":
            metadata |= typed(gguf_output.encoding_keys(tensors))
        with projector_beside(path, checkpoint, quantize, overwrite, check_source):
            gguf_output.write(draft, metadata, tensors, checkpoint, check_source)
            _check_replaceable(path, checkpoint, overwrite)  # it may have appeared meanwhile
    if head and head is not checkpoint:
        _convert_head(head, gguf_output.path_beside(path, "mtp"), quantize, overwrite)
    return path


def _convert_head(head: Checkpoint, out: Path, quantize: str | None, overwrite: bool) -> None:
    try:
        convert(head.path, out, quantize=quantize, overwrite=overwrite)
    except SkainetError as error:
        _log.warning("The model was converted, but not its prediction head. %s", error)


def _check_replaceable(path: Path, source: Checkpoint, overwrite: bool) -> None:
    gguf_output.check_replaceable(
        path, source, overwrite, lambda existing: is_conversion(open_checkpoint(existing), source)
    )


def _sampling_keys(checkpoint: Checkpoint) -> dict[str, Any]:
    """The sampling defaults that `load` would take from the source."""
    published = checkpoint.side_files.get("generation_config.json", {})
    defaults, usual = vars(default_sampling(checkpoint, n_vocab=0)), vars(SamplingOptions())
    keys = {
        key: defaults[name]
        for name, key in GGUF_SAMPLING_KEYS.items()
        if name in published or defaults[name] != usual[name]
    }
    suppressed = np.array(suppressed_tokens(checkpoint), np.int32)
    return keys | {GGUF_SUPPRESS_KEY: suppressed} if suppressed.size else keys
