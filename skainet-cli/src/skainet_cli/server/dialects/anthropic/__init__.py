"""Anthropic's Messages: /v1/messages."""

import asyncio
from functools import partial

from fastapi import APIRouter, Request, Response

from skainet_cli.server import generation
from skainet_cli.server.dialects.anthropic.body import MessagesBody
from skainet_cli.server.dialects.anthropic.writer import MessagesWriter
from skainet_cli.server.service import Served
from skainet_cli.server.tasks import uninterrupted
from skainet_cli.server.wire import json_response

router = APIRouter()


@router.post("/v1/messages")
async def create_message(request: Request, service: Served) -> Response:
    body = await MessagesBody.read(request)
    writer = partial(MessagesWriter, parallel_calls=not body.tool_choice.disable_parallel_tool_use)
    return await generation.answer(service, await asyncio.to_thread(body.request), writer)


@router.post("/v1/messages/count_tokens")
async def count_tokens(request: Request, service: Served) -> Response:
    body = await MessagesBody.read(request)
    chat = await asyncio.to_thread(body.chat)
    async with service.using(body.model, "generate") as model, service.picture_turn(chat):
        n_tokens = await uninterrupted(asyncio.to_thread(chat.count_tokens, model))
    return json_response({"input_tokens": n_tokens})
