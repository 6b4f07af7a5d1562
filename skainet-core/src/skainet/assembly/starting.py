"""Starts a prepared model: its programs, its tokenizer, and the scheduler for its task."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial

from skainet.assembly.allocation import Allocated, allocate, allocate_model
from skainet.assembly.prepared import Prepared
from skainet.engine.encoder_scheduler import EncoderScheduler
from skainet.engine.scheduler import DecoderScheduler
from skainet.engine.speculation.draft_model import DraftModel
from skainet.engine.speculation.drafter import Drafter
from skainet.engine.speculation.lookup import PromptLookup
from skainet.engine.speculation.model_drafter import ModelDrafter
from skainet.engine.speculation.policy import Speculator
from skainet.engine.speculation.prediction_head import PredictionHead
from skainet.engine.stepper import Stepper
from skainet.errors import ArgumentError
from skainet.formats.watch import Watch
from skainet.runtime.caches.manager import CacheManager
from skainet.runtime.program import Program
from skainet.runtime.tracing.trace import phase
from skainet.text import Tokenizer

_log = logging.getLogger(__name__)


def start(prepared: Prepared, watch: Watch) -> tuple[Tokenizer, Stepper]:
    """Take the model's memory, and give its tokenizer and the stepper that runs its jobs."""
    if prepared.draft and prepared.description.task != "generate":
        raise ArgumentError("An embedding model or a reranker generates nothing to draft.")
    # A load that fails waits for this thread too, as it reads the mapped file.
    with ThreadPoolExecutor(1, "skainet-tokenizer") as pool:
        building = pool.submit(_build_tokenizer, prepared)
        if prepared.committed:  # its temporaries must be gone before the whole plan is resident
            wait([building])
        programs, caches = allocate_model(prepared)
    tokenizer, allocated = building.result(), Allocated(next(iter(programs.values())), caches)
    if prepared.description.is_encoder:
        return tokenizer, _encoder_stepper(prepared, allocated.program, watch)
    return tokenizer, _decoder_stepper(prepared, allocated, programs.get("head"), tokenizer, watch)


def _build_tokenizer(prepared: Prepared) -> Tokenizer:
    with phase(prepared.trace, "tokenizer"):
        vocabulary = prepared.checkpoint.read_vocabulary()
        if template := prepared.options.get("chat_template"):
            vocabulary = replace(vocabulary, templates={"default": str(template)})
        return Tokenizer(vocabulary)


def _encoder_stepper(prepared: Prepared, program: Program, watch: Watch) -> Stepper:
    windows = prepared.cache_layout.pages
    return Stepper([program], partial(EncoderScheduler, program.lowered.limits, windows), watch)


def _decoder_stepper(
    prepared: Prepared,
    allocated: Allocated,
    head: Program | None,
    tokenizer: Tokenizer,
    watch: Watch,
) -> Stepper:
    program, new_caches = allocated.program, _cache_factory(prepared, allocated)
    n_draft_vocab = prepared.draft.description.n_vocab if prepared.draft else 0
    budget = prepared.cache_layout.retained_bytes
    draft, clusters = _allocate_draft(prepared, tokenizer), prepared.description.clusters

    def new_scheduler() -> DecoderScheduler:
        caches = new_caches()
        batch_invariant = program.lowered.batch_invariant
        drafters: list[Drafter] = []
        if batch_invariant:  # the width of a draft depends on timing
            drafters.append(PromptLookup())
        if draft:
            model = DraftModel(draft.program, CacheManager(draft.caches, budget), n_draft_vocab)
            drafters.append(ModelDrafter(model, program.results))
        if head:
            predictor = PredictionHead(head, program.results, caches, clusters)
            drafters.append(ModelDrafter(predictor, program.results))
        speculator = Speculator(drafters, caches.max_rollback, can_fork=caches.can_fork)
        return DecoderScheduler(
            program.lowered.limits, caches, speculator, batch_invariant=batch_invariant
        )

    drafting = draft.program if draft else head
    return Stepper([program, drafting] if drafting else [program], new_scheduler, watch)


def _cache_factory(prepared: Prepared, allocated: Allocated) -> Callable[[], CacheManager]:
    """A factory for the model's cache manager, with a prefix store if the user has named one."""
    (program, arrays), layout = allocated, prepared.cache_layout
    sizes = layout.retained_bytes, layout.least_units
    if "prefix_store" not in prepared.options:
        return partial(CacheManager, arrays, *sizes)
    from skainet.assembly.storing import open_store
    from skainet.runtime.store.manager import StoringCacheManager

    store = open_store(prepared)
    program.when_closed(store.close)
    return partial(StoringCacheManager, arrays, *sizes, store)


def _allocate_draft(prepared: Prepared, tokenizer: Tokenizer) -> Allocated | None:
    draft = prepared.draft
    if not draft:
        return None
    name = draft.checkpoint.name
    if draft.description.task != "generate" or not _same_vocabulary(
        tokenizer, Tokenizer(draft.checkpoint.read_vocabulary())
    ):
        raise ArgumentError(
            f"The draft model {name} has another vocabulary; use a small model of the same family."
        )
    if not prepared.lowered.batch_invariant:
        _log.warning("The draft model %s is not used: the backend is not batch-invariant.", name)
        return None
    return allocate(draft)


def _same_vocabulary(first: Tokenizer, second: Tokenizer) -> bool:
    """Compare a sample of tokens, but not the last: there a family's models differ in padding."""
    ordinary = range(min(first.size, second.size) * 9 // 10)
    return all(first.token_bytes(token) == second.token_bytes(token) for token in ordinary[::7])
