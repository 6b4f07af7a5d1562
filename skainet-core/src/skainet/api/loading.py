"""`load` and `plan`: opening a model, and asking whether it would fit."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from skainet.api.conversion.on_demand import converts_on_demand, source_of
from skainet.api.defaults import default_sampling
from skainet.api.model import Model, Resources
from skainet.api.pictures import PictureProcessor, whole_plan
from skainet.api.requests import RequestProcessor
from skainet.api.retrieval.embedder import Embedder
from skainet.api.retrieval.reranker import Reranker
from skainet.architectures.retrieval import RetrievalSettings
from skainet.assembly.heads import warn_unused
from skainet.assembly.options import LoadOptions
from skainet.assembly.preparation import prepare
from skainet.assembly.prepared import Prepared
from skainet.assembly.starting import start
from skainet.engine.embedding import Readout
from skainet.engine.stepper import Stepper
from skainet.errors import ModelFileError
from skainet.formats import Source
from skainet.formats.hub.fetching import NotConvertedError
from skainet.formats.hub.names import parse_name
from skainet.formats.watch import Watch
from skainet.runtime.counts import parse_size
from skainet.runtime.plan import MemoryPlan
from skainet.text import Tokenizer


@converts_on_demand
def load(source: Source, **options: Unpack[LoadOptions]) -> Model:
    """Open a .gguf or llama2.c file, a SafeTensors folder, "owner/repo" or "owner/repo:Q4_K_M".

    `LoadOptions` describes the options.
    """
    watch = Watch()
    with watch.reading() as check_files:
        prepared = prepare(source, **options)
        if "projector" in prepared.options:
            whole_plan(prepared)  # refuses one that does not fit, before any weight is read
        check_files()
        try:
            tokenizer, stepper = start(prepared, watch)
        except ModelFileError as error:
            if not prepared.head or "draft" in prepared.options:
                raise
            prepared = prepared.without_drafter()  # if this loads, the fault was the head's
            tokenizer, stepper = start(prepared, watch)
            warn_unused(error)
        processor = _processor(prepared, tokenizer, stepper)
    return Model(prepared, Resources(tokenizer, stepper, processor, prepared.checkpoint))


def _processor(
    prepared: Prepared, tokenizer: Tokenizer, stepper: Stepper
) -> RequestProcessor | Embedder | Reranker:
    """Make the object that turns calls into jobs, for the model's task."""
    description, context = prepared.description, prepared.context
    n_vocab = description.n_vocab
    if settings := description.retrieval:
        kind = Embedder if description.task == "embed" else Reranker
        return kind(tokenizer, stepper, settings, _readout(prepared, settings), n_vocab, context)
    defaults = default_sampling(prepared.checkpoint, n_vocab)
    pictures = PictureProcessor(prepared, tokenizer, stepper.watch)
    return RequestProcessor(tokenizer, n_vocab, context, defaults, pictures)


def _readout(prepared: Prepared, settings: RetrievalSettings) -> Readout:
    graph, pooling = prepared.lowered.graph, prepared.description.pooling
    if not pooling:
        return Readout("logits", np.array(settings.score_tokens))
    columns = np.arange(graph.results["vector"].width)
    return Readout("vector", columns, pooling.picked_row == "cls", frozenset(graph.index_inputs))


def plan(
    source: Source, *, budget: float | str | None = None, **options: Unpack[LoadOptions]
) -> MemoryPlan:
    """The memory that `load` would take with these options. No tensor data is read.

    `budget` is a number of bytes or text such as "1.3G". By default it is what is available now,
    counting the cgroup's limit, less what the models that are loaded may still take.
    """
    try:
        prepared = prepare(source, None if budget is None else parse_size(budget), **options)
    except NotConvertedError as missing:
        return _plan_unconverted(missing, source, budget, options)
    found = whole_plan(prepared)
    if found.fits:
        return found
    from skainet.api.conversion.size_advice import fitting_size

    return replace(found, convert_size=fitting_size(found, prepared))


def _plan_unconverted(
    missing: NotConvertedError, source: Source, budget: float | str | None, options: LoadOptions
) -> MemoryPlan:
    """Plan from the SafeTensors that a model, or its draft, is yet to be converted from."""
    folder, changed = source_of(missing), options.copy()
    if parse_name(str(source)) != missing.request:
        changed["draft"] = folder
        return plan(source, budget=budget, **changed)
    changed["quantize"] = options.get("quantize") or missing.quantize
    found = plan(folder, budget=budget, **changed)
    if options.get("quantize"):
        return found
    pageable = found.pageable_bytes + found.copied_weight_bytes
    return replace(
        found,
        mapped_weight_bytes=found.weight_bytes,
        copied_weight_bytes=0,
        pageable_bytes=pageable,
    )
