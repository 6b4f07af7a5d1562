"""Embedding and reranking."""

from collections.abc import Callable, Iterator

from scaling_cases import inputs
from scaling_cases.case import Case, tenfold
from scaling_cases.models import Models


def cases(models: Models) -> Iterator[Case]:
    calls: dict[str, Callable[[list[str]], object]] = {
        "embed": lambda texts: models.embedder.embed(texts, truncate=True),
        "count_embedded_tokens": lambda texts: models.embedder.count_embedded_tokens(texts),
        "rerank": lambda texts: models.reranker.rerank("Why?", texts, truncate=True),
    }
    for name, call in calls.items():
        yield tenfold(name, 20_000, "texts", inputs.lines, call)
        yield tenfold(name, 1_000_000, "characters of a text", lambda n: [inputs.prose(n)], call)

    def rerank(query: str) -> None:
        models.reranker.rerank(query, inputs.lines(100), truncate=True)

    yield tenfold("rerank", 100_000, "characters of a query", inputs.prose, rerank)
