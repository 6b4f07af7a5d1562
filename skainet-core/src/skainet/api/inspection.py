"""`inspect`: what a model's files hold, and the provider that would run each tensor."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from skainet.api.conversion.on_demand import converts_on_demand, source_of
from skainet.architectures import open_supported
from skainet.architectures.loading import refuse_unsupported
from skainet.assembly.heads import describe_with_head
from skainet.backends import Binding, bind
from skainet.errors import SkainetError, UnsupportedModelError
from skainet.formats import Checkpoint, Source, open_checkpoint, projectors
from skainet.formats.fingerprint import fingerprint_of
from skainet.formats.hub.fetching import NotConvertedError
from skainet.tensors.packed import count_values

_log = logging.getLogger(__name__)
_LONGEST_LIST = 256


@dataclass(frozen=True)
class TensorInfo:
    """One tensor of the files. Its provider is None if the model does not use it as it is."""

    name: str
    shape: tuple[int, ...]
    encoding: str
    nbytes: int
    provider: str | None = None


@dataclass(frozen=True)
class ModelInfo:
    """A model's header, with the bindings that `load` would make."""

    path: str
    format: str
    architecture: str
    n_parameters: int
    nbytes: int
    metadata: Mapping[str, Any]
    """The file's settings. Of a long list, such as a vocabulary, only the length is given."""
    tensors: tuple[TensorInfo, ...]
    n_vocab: int | None = None
    trained_context: int | None = None
    bindings: tuple[Binding, ...] = ()
    unsupported: str | None = None
    """Why this version cannot run the model, if so. The three fields above are then empty."""
    task: str | None = None
    """What the model is for, as in `Model.task`; None if it cannot be run."""
    has_vision: bool = False
    """Whether it takes images, as in `Model.has_vision`."""


def _shortened(value: Any) -> Any:
    is_long = isinstance(value, list) and len(value) > _LONGEST_LIST
    return f"a list of {len(value)} items" if is_long else value


def _contents(checkpoint: Checkpoint) -> ModelInfo:
    tensors = tuple(
        TensorInfo(name, tensor.shape, tensor.encoding.name, tensor.nbytes)
        for name, tensor in checkpoint.tensors.items()
    )
    return ModelInfo(
        path=str(checkpoint.path),
        format=checkpoint.format,
        architecture=checkpoint.architecture,
        n_parameters=count_values(checkpoint.tensors.values()),
        nbytes=sum(tensor.nbytes for tensor in tensors),
        metadata={key: _shortened(value) for key, value in checkpoint.config.items()},
        tensors=tensors,
    )


def has_vision(model: Checkpoint) -> bool:
    """Whether a model has a tower that fits it, or one that the first picture downloads."""
    with suppress(SkainetError):
        if projectors.missing_files(model):
            return True
        if projectors.has_tower(model):
            from skainet.assembly.preparation import prepare
            from skainet.assembly.tower import PreparedTower

            PreparedTower(prepare(model.path))  # which refuses one that does not fit
            return True
    return False


@converts_on_demand
def fingerprint(source: Source) -> str:
    """Identify a model by its content, wherever its files lie, as 64 hexadecimal digits.

    It reads the settings, the tokenizer and up to 64 KB of each tensor, so it tells fine-tunes and
    quantisations apart in milliseconds, but is no checksum of a download.
    """
    return fingerprint_of(open_supported(source))


def inspect(source: Source, *, backend: str | None = None, convert: bool = False) -> ModelInfo:
    """Describe a model from its header, also one of a family that cannot be run.

    The weights of such a model are not downloaded, so its SafeTensors are not listed. If a name
    such as "owner/repo:Q4_K_M" is yet to be converted, its source is described, unless `convert`.
    """
    try:
        return (converts_on_demand(_inspect) if convert else _inspect)(source, backend)
    except NotConvertedError as missing:
        info = _inspect(source_of(missing), backend)
        _log.warning("%s This describes its source.", missing)
        return info


def _inspect(source: Source, backend: str | None) -> ModelInfo:
    opened: list[Checkpoint] = []

    def check(preview: Checkpoint) -> None:
        opened.append(preview)
        refuse_unsupported(preview)

    try:
        opened.append(open_checkpoint(source, check))
        description, head = describe_with_head(opened[-1])
    except UnsupportedModelError as error:
        if not opened:
            raise
        return replace(_contents(opened[-1]), unsupported=str(error))
    info = _contents(opened[-1])
    graphs = [description.graph(description.default_context)]
    if head is opened[-1]:
        graphs.append(description.graphs["head"](description.default_context))
    bound = [
        pair
        for graph in graphs
        for pair in zip(graph.nodes, bind(graph, backend, report=False), strict=True)
    ]
    # A tied table serves a look-up first and a matmul last, which is the one that matters.
    users = {tensor.name: provider.name for node, provider in bound for tensor in node.op.tensors}
    return replace(
        info,
        tensors=tuple(replace(tensor, provider=users.get(tensor.name)) for tensor in info.tensors),
        task=description.task,
        has_vision=has_vision(opened[-1]),
        n_vocab=description.n_vocab,
        trained_context=description.trained_context,
        bindings=tuple(Binding.of(node.op, provider) for node, provider in bound),
    )
