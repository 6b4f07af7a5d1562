"""`load` and `plan`: opening a model, and asking whether it would fit."""

from typing import Unpack

from skainet.api.defaults import default_settings
from skainet.api.embedding import Embedder
from skainet.api.model import Model, Parts
from skainet.api.requests import Requests
from skainet.assembly.options import LoadOptions
from skainet.assembly.preparation import prepare
from skainet.assembly.starting import start
from skainet.formats import Source
from skainet.runtime.counts import parse_size
from skainet.runtime.plan import MemoryPlan


def load(source: Source, **options: Unpack[LoadOptions]) -> Model:
    """Open a .gguf or llama2.c file, a SafeTensors folder, "owner/repo" or "owner/repo:Q4_K_M".

    `LoadOptions` describes the options.
    """
    prepared = prepare(source, **options)
    tokenizer, stepper = start(prepared)
    description, context = prepared.description, prepared.context
    n_vocab = description.n_vocab
    front: Requests | Embedder
    if description.task == "embed":
        assert description.pooling
        width = prepared.lowered.graph.results["hidden"].width
        front = Embedder(tokenizer, stepper, description.pooling, n_vocab, context, width)
    else:
        defaults = default_settings(prepared.checkpoint, n_vocab)
        front = Requests(tokenizer, n_vocab, context, defaults)
    return Model(prepared, Parts(tokenizer, stepper, front))


def plan(
    source: Source, *, budget: float | str | None = None, **options: Unpack[LoadOptions]
) -> MemoryPlan:
    """The memory that `load` would take with these options. No tensor data is read.

    `budget` is a number of bytes or text such as "1.3G". By default it is what is available now,
    counting the cgroup's limit.
    """
    return prepare(source, None if budget is None else parse_size(budget), **options).plan
