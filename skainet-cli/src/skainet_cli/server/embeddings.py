"""/v1/embeddings."""

import asyncio
import base64
from collections.abc import Iterator, Sequence

from starlette.responses import Response

import skainet
from skainet_cli.server.schemas import MOST_TEXTS, EmbeddingRequest, texts_of
from skainet_cli.server.service import Service
from skainet_cli.server.wire import ApiError, encode

_TOKENS_AT_A_TIME = 4096
"""A call of `embed` cannot be cancelled, so a disconnect takes effect between calls."""


async def answer(service: Service, request: EmbeddingRequest) -> Response:
    if not service.model.is_encoder:
        message = (
            f"{service.name} generates text and gives no embeddings; serve an embedding model."
        )
        raise ApiError(400, message, param="model")
    inputs = await asyncio.to_thread(_tokenized, service.model, request)
    entries: list[str] = []
    for group in _groups(inputs):
        entries += await asyncio.to_thread(_entries, service.model, request, group, len(entries))
    n_tokens = sum(map(len, inputs))
    service.metrics.prompt_tokens.inc(n_tokens)
    usage = encode({"prompt_tokens": n_tokens, "total_tokens": n_tokens})
    # Encoding all the floats in one call would hold the GIL for seconds.
    data, name = ",".join(entries), encode(service.name)
    body = f'{{"object":"list","data":[{data}],"model":{name},"usage":{usage}}}'
    return Response(body, media_type="application/json")


def _tokenized(model: skainet.Model, request: EmbeddingRequest) -> list[list[int]]:
    texts = texts_of(request.input, "input", MOST_TEXTS)
    inputs = [model.tokenizer.encode(text) if isinstance(text, str) else text for text in texts]
    for index, ids in enumerate(inputs):
        if len(ids) > model.context_length:
            raise skainet.ContextLengthError(
                f"input[{index}] has {len(ids)} tokens, but the context is "
                f"{model.context_length} tokens; split the text."
            )
    return inputs


def _groups(inputs: Sequence[list[int]]) -> Iterator[Sequence[list[int]]]:
    start = n_tokens = 0
    for end, ids in enumerate(inputs, 1):
        n_tokens += len(ids)
        if n_tokens >= _TOKENS_AT_A_TIME or end == len(inputs):
            yield inputs[start:end]
            start, n_tokens = end, 0


def _entries(
    model: skainet.Model, request: EmbeddingRequest, inputs: Sequence[list[int]], first_index: int
) -> list[str]:
    vectors = model.embed(inputs)
    if request.dimensions not in (None, vectors.shape[1]):
        message = f"The model's vectors have {vectors.shape[1]} dimensions; leave dimensions out."
        raise ApiError(400, message, code="unsupported_parameter", param="dimensions")
    if request.encoding_format == "base64":
        values = [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in vectors]
    else:
        values = vectors.tolist()
    return [
        encode({"object": "embedding", "index": index, "embedding": value})
        for index, value in enumerate(values, first_index)
    ]
