"""llama-server's /tokenize, /detokenize, /completion and /infill, and its paths without /v1."""

import asyncio
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

import skainet
from skainet_cli.server import generation
from skainet_cli.server.bodies import Body, Sampling, texts_of
from skainet_cli.server.dialects.openai.chat import create_chat_completion
from skainet_cli.server.dialects.openai.models import list_models
from skainet_cli.server.dialects.responses import create_response
from skainet_cli.server.errors import ApiError, invalid
from skainet_cli.server.request import GenerationRequest
from skainet_cli.server.service import Served
from skainet_cli.server.wire import Json, event, json_response
from skainet_cli.server.writer import Writer

_MAX_PIECES = 1 << 20

router = APIRouter()
router.post("/chat/completions")(create_chat_completion)
router.post("/responses")(create_response)
router.get("/models")(list_models)


class TokenizeBody(Body):
    model: str = ""
    content: str = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False

    synonyms = {"prompt": "content", "text": "content", "add_special_tokens": "add_special"}

    def response(self, tokenizer: skainet.Tokenizer) -> Response:
        add_bos = None if self.add_special else False
        ids = tokenizer.encode(self.content, add_bos=add_bos, special=self.parse_special)
        if not self.with_pieces:
            return json_response({"tokens": ids})
        if len(ids) > _MAX_PIECES:
            raise invalid("with_pieces", f"it is for texts of up to {_MAX_PIECES} tokens")
        pieces = {token: {"id": token, "piece": _piece(tokenizer, token)} for token in set(ids)}
        return json_response({"tokens": [pieces[token] for token in ids]})


def _piece(tokenizer: skainet.Tokenizer, token: int) -> str | list[int]:
    """A token's text, or its bytes if they are part of a character."""
    data = tokenizer.token_bytes(token, special=True)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)


@router.post("/tokenize")
async def tokenize(request: Request, service: Served) -> Response:
    body = await TokenizeBody.read(request)
    async with service.using(body.model, None) as model:
        return await asyncio.to_thread(body.response, model.tokenizer)


class DetokenizeBody(Body):
    model: str = ""
    tokens: list[Any] = []


@router.post("/detokenize")
async def detokenize(request: Request, service: Served) -> Response:
    body = await DetokenizeBody.read(request)
    if len(body.tokens) > _MAX_PIECES:
        raise invalid("tokens", f"it may have up to {_MAX_PIECES} entries")
    async with service.using(body.model, None) as model:
        text = await asyncio.to_thread(model.tokenizer.decode, body.tokens, special=True)
    return json_response({"content": text})


class CompletionBody(Sampling):
    model: str = ""
    prompt: str | list[Any]
    stream: bool = False

    def request(self) -> GenerationRequest:
        prompts = texts_of(self.prompt, "prompt", 1)
        return GenerationRequest(self.model, self.options(), self.stream, prompts=prompts)


@router.post("/completion")
async def complete(request: Request, service: Served) -> Response:
    body = await CompletionBody.read(request)
    return await generation.answer(service, body.request(), CompletionWriter)


class Extra(Body):
    filename: str = ""
    text: str


class InfillBody(Sampling):
    model: str = ""
    input_prefix: str
    input_suffix: str
    input_extra: list[Extra] = []
    prompt: str = ""
    """The start of the middle."""
    stream: bool = False

    def request(self) -> GenerationRequest:
        """The request. Other files come before the prefix, each under its name."""
        extras = "".join(f"{extra.filename}\n{extra.text}\n".lstrip() for extra in self.input_extra)
        options = self.options() | {"suffix": self.input_suffix, "special": False}
        prefix = extras + self.input_prefix + self.prompt
        return GenerationRequest(self.model, options, self.stream, prompts=[prefix])


@router.post("/infill")
async def infill(request: Request, service: Served) -> Response:
    body = await InfillBody.read(request)
    return await generation.answer(service, body.request(), CompletionWriter)


class CompletionWriter(Writer):
    def whole(self, completions: Sequence[skainet.Completion]) -> Json:
        (completion,), usage = completions, completions[0].usage
        stop_type = "word" if completion.stop_string else "eos"
        return {
            "index": 0,
            "content": completion.text,
            "model": self.name,
            "stop": True,
            "stop_type": "limit" if completion.finish_reason == "length" else stop_type,
            "stopping_word": completion.stop_string or "",
            "truncated": False,
            "tokens_evaluated": usage.prompt_tokens,
            "tokens_cached": usage.cached_tokens,
            "tokens_predicted": usage.completion_tokens,
            "timings": {
                "cache_n": usage.cached_tokens,
                "prompt_n": usage.prompt_tokens - usage.cached_tokens,
                "prompt_ms": usage.prompt_seconds * 1000,
                "prompt_per_second": usage.prompt_tokens_per_second,
                "predicted_n": usage.completion_tokens,
                "predicted_ms": usage.completion_seconds * 1000,
                "predicted_per_second": usage.tokens_per_second,
            },
        }

    def part(self, index: int, chunk: skainet.Chunk) -> str:
        return event({"index": 0, "content": chunk.text, "tokens": chunk.tokens, "stop": False})

    def end(self, completions: Sequence[skainet.Completion]) -> str:
        return event(self.whole(completions) | {"content": ""})

    def failure(self, error: ApiError) -> str:
        return event({"error": error.for_llama_server()})
