"""Embeds the texts of one request, whatever its dialect."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import skainet
from skainet_cli.server import log
from skainet_cli.server.bodies import Text
from skainet_cli.server.errors import invalid
from skainet_cli.server.service import Service
from skainet_cli.server.wire import encode

MAX_TEXTS = 2048
_TOKENS_AT_A_TIME = 4096
"""A call of `embed` cannot be cancelled, so a disconnect takes effect between calls."""

Vector = NDArray[np.float32]


@dataclass(frozen=True)
class EmbeddingRequest:
    model: str
    texts: Sequence[Text]
    truncate: bool
    dimensions: int | None = None
    prompt_name: str | None = None


@dataclass(frozen=True)
class Embedded:
    model: str
    vectors: list[str]
    """As JSON. Encoding them all in one call would hold the GIL for seconds."""
    n_tokens: int


def as_floats(vector: Vector) -> str:
    return encode(vector.tolist())


async def embed(
    service: Service, request: EmbeddingRequest, as_json: Callable[[Vector], str]
) -> Embedded:
    entry = await service.catalog.find(request.model, "embed")
    async with service.pool.using(entry) as model:
        lengths = await asyncio.to_thread(_lengths, model, request)
        vectors: list[str] = []
        for group in _groups(lengths):
            vectors += await asyncio.to_thread(_vectors, model, request, group, as_json)
    record_tokens(service, sum(lengths))
    return Embedded(entry.name, vectors, sum(lengths))


def record_tokens(service: Service, n_tokens: int) -> None:
    """Count a request's tokens in the metrics and in its line of the log."""
    service.metrics.prompt_tokens.inc(n_tokens)
    log.current.get().work = f"{n_tokens} prompt tokens"


def too_long(what: str, n_tokens: int, context: int) -> skainet.ContextLengthError:
    return skainet.ContextLengthError(
        f"{what} has {n_tokens} tokens, but the context is {context} tokens; split the text, or "
        "cut it with the field truncate or the server's --truncate.",
        n_tokens=n_tokens,
        context=context,
    )


def _lengths(model: skainet.Model, request: EmbeddingRequest) -> list[int]:
    """How many tokens of each text are embedded. What cannot be is refused before any work."""
    context, lengths = model.context_length, []
    for index, text in enumerate(request.texts):
        if not isinstance(text, str):
            _refuse_foreign_ids(model.tokenizer, text)
        (n_tokens,) = model.count_embedded_tokens([text], prompt_name=request.prompt_name)
        if n_tokens > context and not request.truncate:
            raise too_long(f"input[{index}]", n_tokens, context)
        lengths.append(min(n_tokens, context))
    return lengths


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


def _groups(lengths: Sequence[int]) -> Iterator[slice]:
    start = n_tokens = 0
    for end, length in enumerate(lengths, 1):
        n_tokens += length
        if n_tokens >= _TOKENS_AT_A_TIME or end == len(lengths):
            yield slice(start, end)
            start, n_tokens = end, 0


def _vectors(
    model: skainet.Model, request: EmbeddingRequest, group: slice, as_json: Callable[[Vector], str]
) -> list[str]:
    vectors = model.embed(
        request.texts[group], truncate=request.truncate, prompt_name=request.prompt_name
    )
    if request.dimensions is not None:
        vectors = _shortened(vectors, request.dimensions)
    return list(map(as_json, vectors))


def _shortened(vectors: NDArray[np.float32], dimensions: int) -> NDArray[np.float32]:
    """The first columns, scaled back to each vector's length: clients expect 1 to stay 1."""
    if not 1 <= dimensions <= vectors.shape[1]:
        raise invalid("dimensions", f"the model's vectors have {vectors.shape[1]} dimensions")
    kept = vectors[:, :dimensions]
    before, after = (np.linalg.norm(each, axis=1, keepdims=True) for each in (vectors, kept))
    return np.asarray(kept * (before / np.maximum(after, 1e-12)), np.float32)
