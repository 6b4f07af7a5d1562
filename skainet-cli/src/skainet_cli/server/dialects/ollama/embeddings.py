"""/api/embed, and the older /api/embeddings."""

import json
import time
from typing import Any

from fastapi import APIRouter, Request, Response

from skainet_cli.server.bodies import Body, texts_of
from skainet_cli.server.embedding import MAX_TEXTS, Embedded, EmbeddingRequest, as_floats, embed
from skainet_cli.server.service import Served, Service
from skainet_cli.server.wire import json_response, response_with_list

router = APIRouter()


class EmbedBody(Body):
    model: str = ""
    input: str | list[Any] = ""
    truncate: bool = True
    dimensions: int | None = None

    synonyms = {"prompt": "input"}


@router.post("/api/embed")
async def embed_many(request: Request, service: Served) -> Response:
    started = time.perf_counter_ns()
    done = await _embedded(request, service)
    duration = time.perf_counter_ns() - started
    fields = {"model": done.model, "prompt_eval_count": done.n_tokens, "total_duration": duration}
    return response_with_list(fields, "embeddings", done.vectors)


@router.post("/api/embeddings")
async def embed_one(request: Request, service: Served) -> Response:
    vectors = (await _embedded(request, service)).vectors
    return json_response({"embedding": json.loads(vectors[0]) if vectors else []})


async def _embedded(request: Request, service: Service) -> Embedded:
    """Embed a request's input. An empty one only loads the model."""
    body = await EmbedBody.read(request)
    texts = texts_of(body.input, "input", MAX_TEXTS) if body.input else []
    wanted = EmbeddingRequest(body.model, texts, body.truncate, body.dimensions or None)
    return await embed(service, wanted, as_floats)
