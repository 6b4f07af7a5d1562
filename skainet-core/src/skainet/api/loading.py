"""`load`: a prepared model, its tokenizer and its stepper, put together."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from skainet.api.defaults import default_settings
from skainet.api.embedding import Embedder
from skainet.api.model import Model, Parts
from skainet.api.preparation import Prepared, prepare
from skainet.api.requests import Requests
from skainet.engine.draft_model import DraftModel
from skainet.engine.encoding import EncoderScheduler
from skainet.engine.scheduler import DecoderScheduler
from skainet.engine.speculation import Speculator
from skainet.engine.stepper import Stepper
from skainet.errors import ArgumentError
from skainet.formats.sources import Source
from skainet.graph import CacheSpec, StateCache
from skainet.runtime.cache_manager import CacheManager
from skainet.runtime.program import Program
from skainet.runtime.trace import Trace, phase
from skainet.text import Tokenizer

Started = tuple[Program, dict[CacheSpec, NDArray[Any]]]
_log = logging.getLogger(__name__)


def load(
    source: Source,
    *,
    backend: str | None = None,
    threads: int | None = None,
    context: int | None = None,
    cache_tokens: int | None = None,
    quantize: str | None = None,
    draft: Source | None = None,
    trace: Trace | None = None,
) -> Model:
    """Open a .gguf or llama2.c file, a SafeTensors folder, "owner/repo" or "owner/repo:Q4_K_M".

    `backend` names the highest provider to use. `context` limits one sequence and `cache_tokens`
    all of them together; with either, all memory is taken at once. `quantize` packs the weights
    while loading. `draft` is a smaller model with the same vocabulary, for speculation.
    """
    prepared = prepare(
        source,
        backend=backend,
        threads=threads,
        context=context,
        cache_tokens=cache_tokens,
        quantize=quantize,
        draft=draft,
        trace=trace,
    )
    wait_for_tokenizer = _build_tokenizer_meanwhile(prepared)
    started = prepared.start()
    assemble = _encoder_parts if prepared.description.pooling else _decoder_parts
    return Model(prepared, assemble(prepared, started, wait_for_tokenizer()))


def _build_tokenizer_meanwhile(prepared: Prepared) -> Callable[[], Tokenizer]:
    outcome: list[Tokenizer | Exception] = []

    def build() -> None:
        try:
            with phase(prepared.trace, "tokenizer"):
                outcome.append(Tokenizer(prepared.checkpoint.tokenizer()))
        except Exception as error:
            outcome.append(error)

    def wait() -> Tokenizer:
        thread.join()
        if isinstance(result := outcome.pop(), Exception):
            raise result
        return result

    thread = threading.Thread(target=build, name="skainet-tokenizer")
    thread.start()
    if prepared.committed:  # its temporaries must be gone before the whole plan is resident
        thread.join()
    return wait


def _encoder_parts(prepared: Prepared, started: Started, tokenizer: Tokenizer) -> Parts:
    program, description = started[0], prepared.description
    if prepared.draft:
        raise ArgumentError("An embedding model generates nothing, so it has no use for a draft.")
    assert description.pooling
    stepper = Stepper([program], partial(EncoderScheduler, program.lowered.limits))
    width = program.results["hidden"].shape[1]
    embedder = Embedder(
        tokenizer, stepper, description.pooling, description.n_vocab, prepared.context, width
    )
    return Parts(tokenizer, stepper, embedder)


def _decoder_parts(prepared: Prepared, started: Started, tokenizer: Tokenizer) -> Parts:
    (program, arrays), n_vocab = started, prepared.description.n_vocab
    budget = prepared.cache_layout.retained_bytes
    drafting = _start_draft(prepared, tokenizer)

    def new_scheduler() -> DecoderScheduler:
        caches = CacheManager(arrays, budget)
        model = drafting and DraftModel(drafting[0], CacheManager(drafting[1], budget), n_vocab)
        speculator = Speculator(may_guess=caches.can_roll_back, model=model)
        return DecoderScheduler(program.lowered.limits, caches, speculator)

    stepper = Stepper([program, drafting[0]] if drafting else [program], new_scheduler)
    defaults = default_settings(prepared.checkpoint, n_vocab)
    return Parts(tokenizer, stepper, Requests(tokenizer, n_vocab, prepared.context, defaults))


def _start_draft(prepared: Prepared, tokenizer: Tokenizer) -> Started | None:
    draft = prepared.draft
    if not draft:
        return None
    name = draft.checkpoint.name
    if draft.description.pooling or not _spell_alike(
        tokenizer, Tokenizer(draft.checkpoint.tokenizer())
    ):
        raise ArgumentError(
            f"The draft model {name} has another vocabulary; use a small model of the same family."
        )
    specs = (*prepared.cache_layout.specs, *draft.cache_layout.specs)
    if any(isinstance(spec, StateCache) for spec in specs):
        _log.warning("The draft model %s is not used: recurrent state cannot roll back.", name)
        return None
    return draft.start()


def _spell_alike(first: Tokenizer, second: Tokenizer) -> bool:
    """Models of one family differ only in padding and markers at the vocabulary's end."""
    ordinary = range(min(first.size, second.size) * 9 // 10)
    return all(first.token_bytes(token) == second.token_bytes(token) for token in ordinary[::7])
