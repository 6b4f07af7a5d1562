"""Embeds the texts of one request, whatever its dialect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

import skainet
from skainet_cli.server import log
from skainet_cli.server.bodies import Text
from skainet_cli.server.errors import invalid
from skainet_cli.server.service import Service
from skainet_cli.server.tasks import Check, in_cancellable_thread
from skainet_cli.server.wire import encode

MAX_TEXTS = 2048

Vector = NDArray[np.float32]


@dataclass(frozen=True)
class EmbeddingRequest:
    """The request for vectors that every dialect translates to."""

    model: str
    texts: Sequence[Text]
    truncate: bool
    dimensions: int | None = None
    prompt_name: str | None = None


@dataclass(frozen=True)
class Embedded:
    """The answer to an `EmbeddingRequest`."""

    model: str
    vectors: list[str]
    """As JSON. Encoding them all in one call would hold the GIL for seconds."""
    n_tokens: int


def as_floats(vector: Vector) -> str:
    return encode(vector.tolist())


async def embed(
    service: Service, request: EmbeddingRequest, as_json: Callable[[Vector], str]
) -> Embedded:
    """Embed a request's texts, and encode each vector with `as_json`."""
    entry = await service.catalog.find(request.model, "embed")
    async with service.pool.using(entry) as model:
        n_tokens = await in_cancellable_thread(partial(_count_tokens, model, request))
        vectors = await in_cancellable_thread(partial(_vectors, model, request, as_json))
    record_tokens(service, n_tokens)
    return Embedded(entry.name, vectors, n_tokens)


def record_tokens(service: Service, n_tokens: int) -> None:
    """Count a request's tokens in the metrics and in its line of the log."""
    service.metrics.prompt_tokens.inc(n_tokens)
    log.current.get().work = f"{n_tokens} prompt tokens"


def too_long(what: str, n_tokens: int, context: int) -> skainet.ContextLengthError:
    """The error for a text that is too long to embed or rerank."""
    return skainet.ContextLengthError(
        f"{what} has {n_tokens} tokens, but the context is {context} tokens; split the text, or "
        "cut it with the field truncate or the server's --truncate.",
        n_tokens=n_tokens,
        context=context,
    )


def _count_tokens(model: skainet.Model, request: EmbeddingRequest, check: Check) -> int:
    """Count the tokens to embed. A text that cannot be embedded is refused before any work."""
    texts, context = request.texts, model.context_length
    for text in texts:
        if not isinstance(text, str):
            _refuse_foreign_ids(model.tokenizer, text)
    count = partial(model.count_embedded_tokens, prompt_name=request.prompt_name, progress=check)
    counts = count(texts, at_most=context if request.truncate else context + 1)
    if context + 1 in counts:
        index = counts.index(context + 1)
        raise too_long(f"input[{index}]", count([texts[index]])[0], context)
    return sum(counts)


def _refuse_foreign_ids(tokenizer: skainet.Tokenizer, ids: list[int]) -> None:
    """Refuse ids that lack the model's markers at their ends: another tokenizer made them."""
    markers = tokenizer.encode("")
    opening = markers[: markers[:1] == [tokenizer.bos_id]]
    closing = markers[len(opening) :]
    ends = ids[: len(opening)] + ids[len(ids) - len(closing) :]
    if ends != markers or max(ids) >= tokenizer.size:
        raise invalid(
            "input",
            "these token ids are not from this model's tokenizer, so send text; with LangChain's "
            "OpenAIEmbeddings, set check_embedding_ctx_length=False",
        )


def _vectors(
    model: skainet.Model, request: EmbeddingRequest, as_json: Callable[[Vector], str], check: Check
) -> list[str]:
    dimensions, width = request.dimensions, model.max_dimensions
    if dimensions is not None and not 1 <= dimensions <= width:
        raise invalid("dimensions", f"the model's vectors have {width} dimensions")
    vectors = model.embed(
        request.texts,
        truncate=request.truncate,
        prompt_name=request.prompt_name,
        dimensions=None if dimensions is None else width,
        progress=check,
    )
    return list(map(as_json, vectors if dimensions is None else _shortened(vectors, dimensions)))


def _shortened(vectors: NDArray[np.float32], dimensions: int) -> NDArray[np.float32]:
    """The first columns, scaled back to each vector's length: clients expect 1 to stay 1."""
    kept = vectors[:, :dimensions]
    before, after = (np.linalg.norm(each, axis=1, keepdims=True) for each in (vectors, kept))
    return np.asarray(kept * (before / np.maximum(after, 1e-12)), np.float32)
