"""The server's endpoints, but for those that take no input, such as /health."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, redirect_stderr
from functools import cache, partial
from pathlib import Path
from typing import Any

from starlette.testclient import TestClient

from scaling_cases import hub, inputs
from scaling_cases.case import Case, tenfold
from scaling_cases.models import REPLY_KINDS, Models, replying
from skainet_cli.server.app import create_app
from skainet_cli.server.guard import Access
from skainet_cli.server.models.catalog import Catalog
from skainet_cli.server.models.pool import ModelPool
from skainet_cli.server.service import Service
from tiny import idefics3, photos

Json = dict[str, Any]
Send = Callable[[str, Json], Any]

_CHAT_PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat")


def _serve(models: Models, sources: Sequence[Path]) -> Callable[..., Any]:
    """A function that sends a request to a new server of these models, or of the cache's."""
    catalog = Catalog(list(map(str, sources)), (), {"threads": 1})
    service = Service(catalog, models.enter_context(closing(ModelPool(None))), {}, True)
    app = create_app(service, Access.at("127.0.0.1", None, (), ()), 128)
    client = TestClient(app, "http://localhost")

    def send(path: str, body: Json | None = None, method: str = "POST") -> Any:
        with redirect_stderr(io.StringIO()):  # the log
            response = client.request(method, path, json=body)
        if response.is_error:
            raise RuntimeError(response.text)
        return response

    return send


def cases(models: Models) -> Iterator[Case]:
    @cache
    def server() -> Send:
        return _serve(models, [models.tiny_folder, models.embedder_folder, models.reranker_folder])

    def send(path: str, body: Json) -> Any:
        return server()(path, {"model": ""} | body)

    for path in _CHAT_PATHS:
        yield from _chat_cases(send, path)
    for path, size, unit, body in _bodies():
        yield tenfold(path, size, unit, body, partial(send, path))
    yield from _stored_cases(server)
    yield from _picture_cases(models)
    yield from _listing_cases(models)


def _chat_body(path: str, messages: list[Json], tools: list[Json] | None = None) -> Json:
    """Plain messages and OpenAI's tools, in the dialect of a path."""
    functions = [tool["function"] for tool in tools or ()]
    if path == "/v1/responses":
        return {"input": messages, "tools": [{"type": "function"} | each for each in functions]}
    if path.startswith("/v1/messages"):
        tools = [{"name": each["name"], "input_schema": each["parameters"]} for each in functions]
        thinking = {"type": "enabled", "budget_tokens": 1024}
        return {"messages": messages, "tools": tools, "max_tokens": 9999, "thinking": thinking}
    return {"messages": messages, "tools": tools}


def _chat_cases(send: Send, path: str) -> Iterator[Case]:
    def answer(kind: str, stream: bool, n_tokens: int) -> None:
        with replying(kind, n_tokens) as tools:
            send(path, _chat_body(path, inputs.conversation(1), tools) | {"stream": stream})

    def history(n: int) -> Json:
        return _chat_body(path, inputs.conversation(n))

    yield tenfold(path, 300, "messages", history, partial(send, path))
    yield tenfold(f"{path}, a call", 2000, "new tokens", int, partial(answer, "a call", False))
    for kind in REPLY_KINDS:
        streamed = partial(answer, kind, True)
        yield tenfold(f"{path}, {kind}, streamed", 2000, "new tokens", int, streamed)


def _bodies() -> Iterator[tuple[str, int, str, Callable[[int], Json]]]:
    """Each path with a size, its unit, and the body of a size."""
    question, count = inputs.conversation(1), "/v1/messages/count_tokens"
    yield count, 5000, "messages", lambda n: _chat_body(count, inputs.conversation(n))
    yield count, 500, "tools", lambda n: _chat_body(count, question, inputs.tools(n))

    def long(**fields: Any) -> Callable[[int], Json]:
        return lambda n: {"max_tokens": n, "ignore_eos": True, **fields}

    chat, text = "/v1/chat/completions", "/v1/completions"
    yield chat, 250, "choices", lambda n: {"messages": question, "n": n}
    yield chat, 500, "tokens with logprobs", long(messages=question, logprobs=True, top_logprobs=20)
    for path in (text, "/completion", "/api/generate"):
        yield path, 2000, "new tokens", long(prompt="Go.", stream=False)
        yield path, 2000, "streamed tokens", long(prompt="Go.", stream=True)
    yield text, 250, "prompts", lambda n: {"prompt": inputs.lines(n)}
    yield (
        text,
        5000,
        "echoed tokens",
        lambda n: {"prompt": inputs.word(n), "echo": True, "logprobs": 5},
    )
    yield (
        "/infill",
        5000,
        "characters",
        lambda n: {"input_prefix": inputs.word(n), "input_suffix": "."},
    )
    yield (
        "/tokenize",
        200_000,
        "characters",
        lambda n: {"content": inputs.prose(n), "with_pieces": True},
    )
    yield "/detokenize", 200_000, "tokens", lambda n: {"tokens": list(inputs.word(n).encode())}
    yield "/markdown", 200_000, "characters", lambda n: {"text": inputs.prose(n)}
    for path in ("/v1/embeddings", "/api/embed"):
        yield path, 2000, "texts", lambda n: {"input": inputs.lines(n)}
    yield "/api/embeddings", 1_000_000, "characters", lambda n: {"prompt": inputs.prose(n)}
    yield "/v1/rerank", 2000, "documents", lambda n: {"query": "Why?", "documents": inputs.lines(n)}

    def cut_documents(n: int) -> Json:
        return {"query": "Why?", "documents": [inputs.prose(2000)] * n, "max_tokens_per_doc": 200}

    yield "/v2/rerank", 200, "documents to cut", cut_documents


def _stored_cases(server: Callable[[], Callable[..., Any]]) -> Iterator[Case]:
    def stored(n_tokens: int) -> str:
        with replying("text", n_tokens):
            response = server()("/v1/responses", {"model": "", "input": "Go."})
        return f"/v1/responses/{response.json()['id']}"

    def request(method: str, path: str) -> None:
        server()(path, method=method)

    for method in ("GET", "DELETE"):
        yield tenfold(
            f"{method} /v1/responses/ID", 1000, "tokens", stored, partial(request, method)
        )


def _picture_cases(models: Models) -> Iterator[Case]:
    @cache
    def server() -> Send:
        return _serve(models, [idefics3.model()[0]])

    def body(megapixels: int) -> Json:
        image = photos.in_base64(inputs.photo(megapixels))
        question = {"model": "", "prompt": "Why?", "images": [image], "max_tokens": 1}
        return question | {"cache_salt": inputs.word(8)}  # so that the picture is new

    yield tenfold("/api/generate", 40, "megapixels", body, lambda b: server()("/api/generate", b))


def _listing_cases(models: Models) -> Iterator[Case]:
    @cache
    def server(n: int) -> tuple[Path, Callable[..., Any]]:
        with hub.using_cache(folder := models.hub_cache(n)):
            return folder, _serve(models, [])

    def request(path: str, body: Json | None, given: tuple[Path, Callable[..., Any]]) -> None:
        with hub.using_cache(given[0]):
            given[1](path, body, "POST" if body else "GET")

    bodies = {"/api/show": {"model": "owner/model0"}}
    for path in ("/v1/models", "/v1/models/owner/model0", "/api/tags", "/api/show"):
        yield tenfold(path, 200, "cached models", server, partial(request, path, bodies.get(path)))
