"""/v1/rerank and /v2/rerank. One answer has what both Jina's and Cohere's clients read."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from skainet_cli.server.bodies import Body
from skainet_cli.server.embedding import MAX_TEXTS
from skainet_cli.server.errors import invalid
from skainet_cli.server.reranking import RerankRequest, rerank
from skainet_cli.server.service import Served
from skainet_cli.server.wire import Json, json_response, new_id

_LONGEST_QUERY = 100_000
"""In characters. It is read again with each document."""

router = APIRouter()


class RerankBody(Body):
    model: str = ""
    query: str = Field(max_length=_LONGEST_QUERY)
    documents: list[Any] = Field(max_length=MAX_TEXTS)
    top_n: int = Field(0, ge=-1)
    """0 and -1 mean all, as on other servers."""
    return_documents: bool | None = None
    rank_fields: list[str] = Field(["text"], min_length=1, max_length=64)
    max_tokens_per_doc: int | None = Field(None, ge=1)
    truncate: bool | None = None

    synonyms = {"top_k": "top_n", "truncation": "truncate"}
    neutral_values = dict.fromkeys(("instruction", "return_embeddings"))

    def texts(self) -> list[str]:
        return [self._text(index, document) for index, document in enumerate(self.documents)]

    def _text(self, index: int, document: object) -> str:
        """A document's text: itself, or an object's `rank_fields` one after another."""
        if isinstance(document, str):
            return document
        fields = document if isinstance(document, dict) else {}
        parts = [fields[name] for name in dict.fromkeys(self.rank_fields) if name in fields]
        if not (parts and all(isinstance(part, str) for part in parts)):
            raise invalid(
                "documents",
                f'entry {index} must be a text, or an object with one in "text" or in rank_fields',
            )
        return "\n".join(parts)


@router.post("/rerank")
@router.post("/v1/rerank")
@router.post("/v2/rerank")
async def rerank_documents(request: Request, service: Served) -> Response:
    body = await RerankBody.read(request)
    texts, truncate = body.texts(), body.truncate
    if truncate is None:
        truncate = service.truncates or bool(body.max_tokens_per_doc)
    wanted = RerankRequest(body.model, body.query, texts, truncate, body.max_tokens_per_doc)
    done = await rerank(service, wanted)
    results: list[Json] = [
        {"index": ranked.index, "relevance_score": ranked.score}
        for ranked in done.ranking[: body.top_n if body.top_n > 0 else None]
    ]
    # Jina's clients expect the documents unless they decline them. Cohere's v2 has none.
    with_documents = body.return_documents
    if with_documents or (with_documents is None and request.scope["path"] != "/v2/rerank"):
        for result in results:
            given = body.documents[index := result["index"]]
            result["document"] = {"text": texts[index]} | (given if isinstance(given, dict) else {})
    return json_response(
        {
            "id": new_id("rerank-"),
            "object": "list",
            "model": done.model,
            "results": results,
            "usage": {"prompt_tokens": done.n_tokens, "total_tokens": done.n_tokens},
            "meta": {"tokens": {"input_tokens": done.n_tokens}},
        }
    )
