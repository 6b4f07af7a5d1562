"""OpenAI's Responses: /v1/responses."""

import asyncio
from functools import partial

from fastapi import APIRouter, Request, Response

from skainet_cli.server import generation
from skainet_cli.server.dialects.responses.body import ResponsesBody
from skainet_cli.server.dialects.responses.items import conversation, stored
from skainet_cli.server.dialects.responses.writer import ResponsesWriter
from skainet_cli.server.service import Served
from skainet_cli.server.wire import json_response

router = APIRouter()


@router.post("/v1/responses")
async def create_response(request: Request, service: Served) -> Response:
    body = await ResponsesBody.read(request)
    items = await asyncio.to_thread(
        conversation, service.store, body.previous_response_id, body.input
    )
    writer = partial(ResponsesWriter, body, items, service.store)
    return await generation.answer(service, await asyncio.to_thread(body.request, items), writer)


@router.get("/v1/responses/{response_id}")
async def retrieve_response(response_id: str, service: Served) -> Response:
    return json_response(stored(service.store, response_id)["response"])


@router.delete("/v1/responses/{response_id}")
async def delete_response(response_id: str, service: Served) -> Response:
    stored(service.store, response_id)
    service.store.remove(response_id)
    return json_response({"id": response_id, "object": "response", "deleted": True})
