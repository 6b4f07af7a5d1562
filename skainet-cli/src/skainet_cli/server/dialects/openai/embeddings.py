"""/v1/embeddings."""

import base64
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from skainet_cli.server.bodies import Body, texts_of
from skainet_cli.server.embedding import MAX_TEXTS, EmbeddingRequest, Vector, as_floats, embed
from skainet_cli.server.service import Served
from skainet_cli.server.wire import encode, response_with_list

router = APIRouter()


class EmbeddingBody(Body):
    model: str = ""
    input: str | list[Any]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    prompt_name: str | None = None
    truncate: bool | None = None
    truncate_prompt_tokens: Literal[-1] | None = None
    """vLLM's way to ask for the same."""


@router.post("/v1/embeddings")
async def create_embeddings(request: Request, service: Served) -> Response:
    body = await EmbeddingBody.read(request)
    texts = texts_of(body.input, "input", MAX_TEXTS)
    truncate = body.truncate
    if truncate is None:
        truncate = service.truncates or bool(body.truncate_prompt_tokens)
    done = await embed(
        service,
        EmbeddingRequest(body.model, texts, truncate, body.dimensions, body.prompt_name),
        _as_base64 if body.encoding_format == "base64" else as_floats,
    )
    entries = (
        f'{{"object":"embedding","index":{index},"embedding":{vector}}}'
        for index, vector in enumerate(done.vectors)
    )
    usage = {"prompt_tokens": done.n_tokens, "total_tokens": done.n_tokens}
    fields = {"object": "list", "model": done.model, "usage": usage}
    return response_with_list(fields, "data", entries)


def _as_base64(vector: Vector) -> str:
    return encode(base64.b64encode(vector.astype("<f4").tobytes()).decode())
