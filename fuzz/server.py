"""The target for the server's routes, in this process: an answer, or a 4xx in the right form."""

import asyncio
import contextlib
import json
from collections import defaultdict

import httpx

from fuzz.edits import edited_bytes, edited_tree
from fuzz.harness import LONGEST_MESSAGE
from fuzz.requests import BODIES, OPTIONS, OTHER_FIELDS, strict_json
from server import scripted
from skainet_cli.server.app import create_app
from skainet_cli.server.guard import Access
from skainet_cli.server.models.catalog import Catalog
from skainet_cli.server.models.pool import ModelPool
from skainet_cli.server.service import Service
from tiny import idefics3, stages

_STREAMED = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages")
_STREAMED += ("/api/chat", "/api/generate", "/completion", "/infill")
_TEXT_KEYS = ("text", "content", "response", "thinking", "reasoning_content")


def _check_refusal(path, response):
    assert 400 <= response.status_code < 500, response.text
    error = strict_json(response.text)["error"]
    message = error if path.startswith("/api/") else error["message"]
    assert isinstance(message, str)
    assert 0 < len(message) < LONGEST_MESSAGE, f"too long: {message:.300}"


def _objects(response):
    """The JSON of an answer, or of each event of a stream."""
    lines = [line.removeprefix("data: ") for line in response.text.split("\n")]
    objects = [strict_json(line) for line in lines if line.startswith("{")]
    assert not any(each.get("error") for each in objects), objects[-1]
    return objects


def _texts(objects):
    """The answer and the reasoning of each choice, put together from their pieces."""
    texts = defaultdict(str)

    def gather(value, choice):
        for key, item in value.items():
            if key in _TEXT_KEYS and isinstance(item, str) and item:
                texts[choice, key] += item
            elif key in ("choices", "message", "delta", "content_block", "content", "output"):
                for part in item if isinstance(item, list) else [item]:
                    if isinstance(part, dict):
                        gather(part, part["index"] if key == "choices" else choice)

    if objects[0].get("type") == "response.created":  # its last event has the whole response
        objects = [objects[-1]["response"]]
    for each in objects:
        gather(each, 0)
    return texts


def _app(folder, pool):
    models = scripted.write_models(folder) | {"sees": idefics3.model()[0]}
    models |= {name: getattr(stages, name)(folder / name) for name in ("embedder", "reranker")}
    catalog = Catalog(list(map(str, models.values())), list(models), {"threads": 1})
    service = Service(catalog, pool, {"max_tokens": 6, "temperature": 0, "seed": 1}, False)
    return create_app(service, Access.at("127.0.0.1", None, (), ()), max_requests=8)


def server(folder):
    """A stream has the same status and texts as the whole answer."""
    requests = [(path, body) for path, bodies in BODIES.items() for body in bodies]
    fields = OTHER_FIELDS | {key: value for _, body in requests for key, value in body.items()}

    def post(path, data):
        response = runner.run(client.post(path, content=data))
        if response.status_code != 200:
            return _check_refusal(path, response)
        return _objects(response)

    def check(draw):
        path, body = draw.choice(requests)
        draw.note(path, body.get("model"))
        for _ in range(draw.randint(1, 2)):
            body = edited_tree(body, draw, draw.choice([OPTIONS, fields]))
        if draw.chance(0.03) or not isinstance(body, dict):
            return bool(post(path, edited_bytes(json.dumps(body).encode(), draw)))
        whole = post(path, json.dumps(body | {"stream": False}))
        if path in _STREAMED:
            streamed = post(path, json.dumps(body | {"stream": True}))
            assert bool(streamed) == bool(whole)
            if whole and body.get("seed") != -1:
                assert _texts(streamed) == _texts(whole), (_texts(streamed), _texts(whole))
        return bool(whole)

    with contextlib.closing(ModelPool(None)) as pool, asyncio.Runner() as runner:
        transport = httpx.ASGITransport(_app(folder, pool))
        client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
        yield check
