"""Pictures in every dialect, through the real clients, and what the server refuses."""

import asyncio
import io
import socket
from functools import partial

import httpx
import pytest
from PIL import Image
from starlette.responses import Response

from skainet_cli.server import admission
from skainet_cli.server.log import RequestLogger
from skainet_cli.server.metrics import Metrics
from skainet_cli.server.pictures import MAX_PICTURES
from skainet_cli.server.sizes import MAX_TEXT_BYTES
from tiny.photos import N_TOKENS, QUESTION, answer, asking, data_url, in_base64, photo

CHAT = "/v1/chat/completions"
FILES = photo(1), photo(2, "JPEG")


def url_part(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}


def input_image(data):
    return {"type": "input_image", "image_url": data_url(data), "detail": "auto"}


def block(data):
    source = {"type": "base64", "media_type": "image/png", "data": in_base64(data)}
    return {"type": "image", "source": source}


def user(*parts, kind="text"):
    return [{"role": "user", "content": [*parts, {"type": kind, "text": QUESTION}]}]


def post_chat(server, *files, model="sees"):
    messages = user(*(url_part(data_url(file)) for file in files))
    return server.http.post(CHAT, json={"model": model, "messages": messages})


def test_every_dialect_gives_the_python_apis_answer(seeing, tmp_path):
    expected = answer(asking(*FILES))
    assert expected.text != answer(asking(*FILES[::-1])).text
    openai, anthropic, ollama = seeing.client, seeing.anthropic().messages, seeing.ollama()
    (path := tmp_path / "a.png").write_bytes(FILES[0])
    urls, blocks = user(*(url_part(data_url(f)) for f in FILES)), user(*map(block, FILES))
    items, images = user(*map(input_image, FILES), kind="input_text"), [path, FILES[1]]
    streamed = openai.chat.completions.create(model="sees", messages=urls, stream=True)
    texts = [
        "".join(chunk.choices[0].delta.content or "" for chunk in streamed),
        openai.responses.create(model="sees", input=items).output_text,
        anthropic.create(model="sees", messages=blocks, max_tokens=N_TOKENS).content[0].text,
        ollama.chat(
            "sees", [{"role": "user", "content": QUESTION, "images": images}]
        ).message.content,
        ollama.generate("sees", QUESTION, images=images).response,
    ]
    assert texts == [expected.text] * 5
    counted = anthropic.count_tokens(model="sees", messages=blocks)
    assert counted.input_tokens == expected.usage.prompt_tokens


def test_a_tools_result_may_be_a_picture(seeing):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": {}}}
    start = {"role": "user", "content": "Look."}
    result = {"role": "tool", "tool_call_id": "c", "content": asking(FILES[0])["content"][:1]}
    expected = answer(start, {"role": "assistant", "tool_calls": [call]}, result)
    items = [
        start,
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": [input_image(FILES[0])]},
    ]
    response = seeing.client.responses.create(model="sees", input=items)
    use = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
    used = {"type": "tool_result", "tool_use_id": "c", "content": [block(FILES[0])]}
    turns = [start, {"role": "assistant", "content": [use]}, {"role": "user", "content": [used]}]
    message = seeing.anthropic().messages.create(model="sees", messages=turns, max_tokens=N_TOKENS)
    assert response.output_text == message.content[0].text == expected.text
    assert response.usage.input_tokens == expected.usage.prompt_tokens


def test_a_stored_response_keeps_its_picture(seeing):
    create = seeing.client.responses.create
    first = create(model="sees", input=user(input_image(photo(3)), kind="input_text"))
    second = create(model="sees", input="And?", previous_response_id=first.id)
    said = {"role": "assistant", "content": first.output_text}
    assert second.output_text == answer(asking(photo(3)), said, asking(text="And?")).text
    assert second.usage.input_tokens_details.cached_tokens > first.usage.input_tokens / 2


def test_a_model_says_whether_it_sees(seeing):
    assert "vision" in seeing.ollama().show("sees").capabilities
    assert "vision" not in seeing.ollama().show("tiny").capabilities
    assert [card.has_vision for card in seeing.client.models.list()] == [True, False]
    refused = post_chat(seeing, FILES[0], model="tiny")
    assert (refused.status_code, "no vision tower" in refused.text) == (400, True)


def requests_naming(place):
    parts = [
        url_part(place),
        {"type": "image_url", "image_url": place},
        *({"type": "image", key: place} for key in ("image", "path", "url")),
        {"type": "image", "source": {"type": "url", "url": place}},
        {"type": "image", "source": {"type": "file", "file_id": place}},
    ]
    for part in parts:
        for path in (CHAT, "/api/chat", "/v1/messages", "/v1/messages/count_tokens"):
            yield path, {"messages": user(part)}
        yield CHAT, {"messages": [{"role": "user", "content": part}]}
        yield CHAT, {"messages": [user(part)[0] | {"role": "tool"}]}
        yield CHAT, {"messages": [{"role": "assistant", "refusal": [part]}, *user()]}
        yield "/v1/messages", {"messages": user({"type": "tool_result", "content": [part]})}
        yield "/v1/responses", {"input": user(part)}
        yield "/v1/responses", {"input": [{"type": "function_call_output", "output": [part]}]}
    for key in ("image_url", "file_id"):
        yield "/v1/responses", {"input": user({"type": "input_image", key: place})}
    yield "/api/chat", {"messages": [{"role": "user", "images": [place]}]}
    yield "/api/generate", {"images": [place]}


def test_no_path_and_no_url_is_opened(seeing, tmp_path):
    (file := tmp_path / "secret.png").write_bytes(FILES[0])
    with socket.create_server(("127.0.0.1", 0)) as site:
        for place in (str(file), file.as_uri(), f"http://127.0.0.1:{site.getsockname()[1]}/a.png"):
            for path, body in requests_naming(place):
                response = seeing.http.post(path, json=body | {"model": "sees"})
                assert (response.status_code, "opens no URL" in response.text) == (400, True), body
        site.setblocking(False)
        with pytest.raises(BlockingIOError):
            site.accept()
    both = {"type": "image", "path": str(file), "image_url": data_url(FILES[1])}
    response = seeing.http.post(CHAT, json={"model": "sees", "messages": user(both)})
    assert response.json()["choices"][0]["message"]["content"] == answer(asking(FILES[1])).text


def test_a_bad_picture_is_named_and_stays_out_of_the_log(seeing):
    digits = in_base64(FILES[0])
    for url, cause in {
        data_url(photo(1, "BMP")): "Picture 1 is in the BMP format",
        data_url(FILES[0][:200]): "cannot be decoded",
        data_url(FILES[0]) + "!": "not valid base64",
        "data:image/png;base64" + digits: "opens no URL",
    }.items():
        response = seeing.http.post(CHAT, json={"model": "sees", "messages": user(url_part(url))})
        assert (response.status_code, cause in response.text) == (400, True)
    assert digits[:11] not in seeing.log


def test_the_count_and_the_pixels_of_a_request_are_bounded(seeing):
    Image.new("1", (11_000, 11_000)).save(huge := io.BytesIO(), "PNG", compress_level=1)
    for files in ([FILES[0]] * (MAX_PICTURES + 1), [huge.getvalue()] * 5):
        assert post_chat(seeing, *files).json()["error"]["code"] == "too_many_images"


def test_only_pictures_take_a_body_past_the_limit_for_text(seeing):
    heavy = FILES[1] + bytes(6_000_000)  # a phone's photo by its size, and quick to decode
    assert post_chat(seeing, heavy, heavy).status_code == 200
    for text in ("a" * MAX_TEXT_BYTES, [0] * (MAX_TEXT_BYTES // 2)):
        body = {"messages": user(url_part(data_url(FILES[0]))), "metadata": {"a": text}}
        assert seeing.http.post("/v1/messages/count_tokens", json=body).status_code == 413


def test_the_bodies_of_all_requests_together_are_bounded(monkeypatch):
    monkeypatch.setattr(admission, "MAX_BODY_BYTES", 100)
    monkeypatch.setattr(admission, "MAX_TEXT_BYTES", 10)

    async def slow(scope, receive, send):
        await asyncio.sleep(0.01)
        await Response()(scope, receive, send)

    async def statuses():
        app = RequestLogger(admission.Admission(slow, 3, metrics := Metrics()), metrics)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            post = partial(client.post, "http://localhost/", content=bytes(90))
            return [
                each.status_code for each in [*await asyncio.gather(post(), post()), await post()]
            ]

    assert asyncio.run(statuses()) == [200, 429, 200]
