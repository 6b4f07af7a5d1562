"""Scores the documents of one request."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import skainet
from skainet_cli.server.embedding import record_tokens, too_long
from skainet_cli.server.service import Service
from skainet_cli.server.tasks import Check, in_cancellable_thread


@dataclass(frozen=True)
class RerankRequest:
    """A query and the documents to score against it."""

    model: str
    query: str
    documents: Sequence[str]
    truncate: bool
    document_tokens: int | None = None
    """How many tokens of each document are read at most."""


@dataclass(frozen=True)
class Reranked:
    """The answer to a `RerankRequest`, the best document first."""

    model: str
    ranking: list[skainet.Ranked]
    n_tokens: int


async def rerank(service: Service, request: RerankRequest) -> Reranked:
    """Score all of a request's documents."""
    entry = await service.catalog.find(request.model, "rerank")
    async with service.pool.using(entry) as model:
        ranking = await in_cancellable_thread(partial(_ranking, model, request))
    n_tokens = sum(ranked.n_tokens for ranked in ranking)
    record_tokens(service, n_tokens)
    return Reranked(entry.name, ranking, n_tokens)


def _ranking(model: skainet.Model, request: RerankRequest, check: Check) -> list[skainet.Ranked]:
    documents = list(request.documents)
    if limit := request.document_tokens:
        for index, document in enumerate(documents):
            check()
            documents[index] = _start_of(document, limit, model)
    try:
        return model.rerank(request.query, documents, truncate=request.truncate, progress=check)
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
