"""`convert`: writes any model as one GGUF file."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from gguf import GGUFValue

from skainet.adapters.files import open_adapter
from skainet.adapters.merging import merged
from skainet.api.conversion import gguf_output
from skainet.api.conversion.on_demand import converts_on_demand
from skainet.api.conversion.projector import projector_beside
from skainet.api.conversion.report import ConversionReport, report_on
from skainet.api.defaults import (
    GGUF_SAMPLING_KEYS,
    GGUF_SUPPRESS_KEY,
    default_sampling,
    suppressed_tokens,
)
from skainet.api.progress import stage_bar
from skainet.architectures import open_supported, to_gguf
from skainet.architectures.heads.registry import is_head_alone
from skainet.architectures.provenance import is_conversion
from skainet.assembly.heads import describe_with_head
from skainet.engine.options import SamplingOptions
from skainet.errors import SkainetError
from skainet.formats import Checkpoint, Source, open_checkpoint
from skainet.formats.atomic import atomically
from skainet.formats.gguf.writing import header_bytes, typed
from skainet.formats.holes import refuse_holes
from skainet.formats.sources import local_path
from skainet.formats.watch import Watch
from skainet.quantization.budget import stored_bytes
from skainet.quantization.model_quantizer import ModelQuantizer
from skainet.quantization.recipe import Calibration, Recipe
from skainet.runtime.threads import thread_count
from skainet.tensors import PackedTensor
from skainet.text.tokens.export import exported

_log = logging.getLogger(__name__)


@converts_on_demand
def convert(
    source: Source,
    out: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    size: float | str | None = None,
    calibration: Calibration = None,
    adapter: Source | None = None,
    overwrite: bool = False,
    report: Callable[[ConversionReport], object] | None = None,
) -> Path:
    """Write any source that `load` takes as one GGUF file, and return that file's path.

    `quantize` names an encoding or a mixture, such as "Q8_0" or "Q4_K_M". `size` is the most that
    the file and any beside it may take together, such as "1.1G"; each matrix then gets its encoding
    by its measured effect. With neither, matrices stay as they are. Under 8 bits the model is
    calibrated on text that it writes itself, unless `calibration` is a text file, an imatrix file
    or False.

    `adapter` is a PEFT LoRA, in a folder or on the hub, to merge first. Given `report`, the file is
    compared with its source at the end, and `report` is called with the result.

    `out` appears whole or not at all. It replaces an earlier conversion of the same weights,
    another GGUF only with `overwrite`, and never any other file.
    A vision tower goes into a second file beside it, whose name starts with "mmproj-". A
    prediction head stays inside the file, or beside it, under a name that starts with "mtp-".
    """
    recipe = Recipe.checked(quantize, size, calibration)  # these should not wait for a download
    beside = quantize or ("Q8_0" if size else None)  # for a tower or a head in a file of its own
    lora = None if adapter is None else open_adapter(adapter)
    path = local_path(out)
    with ExitStack() as scratch:
        with atomically(path) as temporary, Watch().reading() as check_source:
            checkpoint = base = open_supported(source)
            if lora:
                file = scratch.enter_context(TemporaryFile(dir=temporary.parent))
                checkpoint = merged(base, lora, file, exact=str(quantize).upper() == "F32")
            _check_replaceable(path, checkpoint, overwrite)
            head = None if is_head_alone(checkpoint) else describe_with_head(checkpoint)[1]
            with_head = head is checkpoint
            tower = projector_beside(path, checkpoint, beside, overwrite, check_source)
            with tower as (projector, spent):
                if recipe.size and head and not with_head:
                    spent += _head_bytes(head, beside, temporary)
                metadata, tensors = _contents(checkpoint, base, recipe, temporary, with_head, spent)
                gguf_output.write(temporary, metadata, tensors, checkpoint, check_source)
                _check_replaceable(path, checkpoint, overwrite)  # it may have appeared meanwhile
        companions = [projector]
        if head and not with_head:
            head_path = gguf_output.path_beside(path, "mtp")
            companions.append(_convert_head(head, head_path, beside, overwrite))
        if report:
            report(report_on(path, tuple(filter(None, companions)), checkpoint))
    return path


def _contents(
    checkpoint: Checkpoint,
    base: Checkpoint,
    recipe: Recipe,
    temporary: Path,
    with_head: bool = False,
    spent: int = 0,
) -> tuple[dict[str, GGUFValue], dict[str, PackedTensor]]:
    """The file's keys and tensors. `base` is the checkpoint before any adapter was merged.

    `spent` is how much of the recipe's size goes to other files.
    """
    matrices: dict[str, PackedTensor] = {}
    architecture, settings, tensors = to_gguf(checkpoint, matrices.setdefault, with_head=with_head)
    refuse_holes(base, tensors.values())
    if checkpoint.format == "gguf":
        metadata = _gguf_metadata(checkpoint, base)
    else:
        general = {"general.architecture": architecture, **_sampling_keys(checkpoint)}
        metadata = typed(general | settings | exported(checkpoint.read_vocabulary()))
    is_recoded = recipe.mixture or recipe.size
    if is_recoded or checkpoint.format != "gguf" or checkpoint is not base:
        metadata |= typed(gguf_output.encoding_keys(tensors))
    if is_recoded:
        other_bytes = spent + header_bytes(temporary, metadata, tensors) if recipe.size else 0
        other_bytes += sum(stored_bytes(tensors[name]) for name in tensors.keys() - matrices)
        quantizer = ModelQuantizer(checkpoint, matrices, recipe, thread_count(), stage_bar)
        tensors |= quantizer.tensors(other_bytes)
        metadata |= typed(gguf_output.encoding_keys(tensors, None if recipe.size else recipe.name))
    return metadata, tensors


def _gguf_metadata(checkpoint: Checkpoint, base: Checkpoint) -> dict[str, GGUFValue]:
    """A GGUF's own keys, but for the vocabulary if an adapter has changed that."""
    kept = gguf_output.kept_metadata(base)
    if checkpoint.read_vocabulary is base.read_vocabulary:
        return kept
    size_key = f"{base.architecture}.vocab_size"
    changed = {size_key: checkpoint.config.get(size_key), **exported(checkpoint.read_vocabulary())}
    return {key: kept[key] for key in kept if not key.startswith("tokenizer.")} | typed(changed)


def _head_bytes(head: Checkpoint, quantize: str | None, temporary: Path) -> int:
    """The size of the file that `_convert_head` will write. No matrix is read."""
    try:
        metadata, tensors = _contents(head, head, Recipe.checked(quantize, None, False), temporary)
    except SkainetError:  # it will write none, and say why
        return 0
    return header_bytes(temporary, metadata, tensors) + sum(map(stored_bytes, tensors.values()))


def _convert_head(
    head: Checkpoint, out: Path, quantize: str | None, overwrite: bool
) -> Path | None:
    try:
        return convert(head.path, out, quantize=quantize, overwrite=overwrite)
    except SkainetError as error:
        _log.warning("The model was converted, but not its prediction head. %s", error)
        return None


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
