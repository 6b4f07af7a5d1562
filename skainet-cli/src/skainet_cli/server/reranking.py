"""Scores the documents of one request."""

import asyncio
import threading
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass

import skainet
from skainet_cli.server.embedding import record_tokens, too_long
from skainet_cli.server.service import Service


@dataclass(frozen=True)
class RerankRequest:
    model: str
    query: str
    documents: Sequence[str]
    truncate: bool
    document_tokens: int | None = None
    """How many tokens of each document are read at most."""


@dataclass(frozen=True)
class Reranked:
    model: str
    ranking: list[skainet.Ranked]
    n_tokens: int


async def rerank(service: Service, request: RerankRequest) -> Reranked:
    entry = await service.catalog.find(request.model, "rerank")
    abandoned = threading.Event()
    async with service.pool.using(entry) as model:
        try:
            ranking = await asyncio.to_thread(_ranking, model, request, abandoned)
        finally:
            abandoned.set()
    n_tokens = sum(ranked.n_tokens for ranked in ranking)
    record_tokens(service, n_tokens)
    return Reranked(entry.name, ranking, n_tokens)


def _ranking(
    model: skainet.Model, request: RerankRequest, abandoned: threading.Event
) -> list[skainet.Ranked]:
    def stop_if_abandoned(*_: int) -> None:
        if abandoned.is_set():
            raise CancelledError

    documents = list(request.documents)
    if limit := request.document_tokens:
        for index, document in enumerate(documents):
            stop_if_abandoned()
            documents[index] = _start_of(document, limit, model)
    try:
        return model.rerank(
            request.query, documents, truncate=request.truncate, progress=stop_if_abandoned
        )
    except skainet.ContextLengthError as error:
        what = f"documents[{error.index}] with the query"
        raise too_long(what, error.n_tokens, error.context) from None


def _start_of(text: str, n_tokens: int, model: skainet.Model) -> str:
    """As much of a text as has this many tokens. The model itself cuts to its context."""

    def tokens_before(end: int) -> int:
        return len(model.tokenizer.encode(text[:end], add_bos=False))

    if n_tokens >= model.context_length:
        return text
    end = n_tokens
    while tokens_before(end) <= n_tokens:
        if end >= len(text):
            return text
        end *= 2
    return text[: bisect_right(range(1, end), n_tokens, key=tokens_before)]
