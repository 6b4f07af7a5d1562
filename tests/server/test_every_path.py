"""What holds in every dialect: the guards, the form of errors, privacy and the log."""

import random
import re

import ollama
import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase as ChatParams
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from skainet_cli.server import dialects
from skainet_cli.server.sizes import MAX_TEXT_BYTES

ROUTES = [
    (method, re.sub(r"\{.*\}", "a", route.path))
    for router in dialects.ROUTERS
    for route in router.routes
    for method in sorted(route.methods - {"HEAD"})
]


def bodies(text):
    messages = [{"role": "user", "content": text}]
    return {
        "/v1/chat/completions": {"messages": messages},
        "/v1/completions": {"prompt": text},
        "/v1/responses": {"input": text},
        "/v1/messages": {"messages": messages},
        "/api/chat": {"messages": messages, "stream": False},
        "/api/generate": {"prompt": text, "stream": False},
        "/completion": {"prompt": text},
        "/infill": {"input_prefix": text, "input_suffix": ""},
    }


def message_of(path, response):
    """That of an error, which must have the form of the path's protocol."""
    body = response.json()
    if path.startswith("/api/"):
        assert isinstance(body["error"], str)
        return body["error"]
    if path.startswith("/v1/messages"):
        assert (body["type"], body["error"].keys()) == ("error", {"type", "message"})
    elif path.startswith(("/v1/", "/v2/", "/chat/", "/responses", "/models", "/rerank")):
        assert body["error"].keys() == {"message", "type", "param", "code"}
    else:
        assert body["error"]["code"] == response.status_code
    return body["error"]["message"]


def test_every_path_checks_the_host_origin_key_and_size(serving, scripted_folders):
    key = {"authorization": "Bearer sesame"}
    cases = [
        (403, key | {"host": "rebound.example"}),
        (403, key | {"origin": "https://site.example"}),
        (401, {}),
        (401, {"x-api-key": "wrong"}),
    ]
    assert len(ROUTES) >= 20
    with serving(scripted_folders["plain"], "--api-key", "sesame") as server:
        for method, path in ROUTES:
            for status, headers in cases:
                response = server.http.request(method, path, headers=headers)
                assert (response.status_code, bool(message_of(path, response))) == (status, True)
            if method == "POST":
                response = server.http.post(path, content=b" " * (MAX_TEXT_BYTES + 1), headers=key)
                assert (response.status_code, "MiB" in message_of(path, response)) == (413, True)
        chat = {"model": "any", "messages": [{"role": "user", "content": "Hi"}]}
        assert server.anthropic("sesame").messages.create(max_tokens=5, **chat).content
        assert server.ollama(**key).chat(**chat).done


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/v1/chat/completions", "This model's maximum context length is 16384 tokens"),
        ("/v1/responses", "This model's maximum context length is 16384 tokens"),
        ("/v1/messages", "prompt is too long"),
        ("/api/chat", "the input length exceeds the context length"),
        ("/infill", "exceeds the available context size"),
    ],
)
def test_an_overflow_has_the_words_that_clients_look_for(fleet, path, words):
    response = fleet.http.post(path, json=bodies("a" * 20_000)[path] | {"stream": True})
    assert (response.status_code, words in message_of(path, response)) == (400, True)


@pytest.mark.parametrize("field", ["cache_salt", "user", "safety_identifier"])
def test_clients_that_differ_share_no_prefix(fleet, field):
    def n_cached(path, body, who):
        before = fleet.metric("skainet_cached_tokens_total")
        assert fleet.http.post(path, json=body | who).is_success
        return fleet.metric("skainet_cached_tokens_total") - before

    for path, body in bodies("My secret is 42. " * 9).items():
        name = f"{field} at {path}"
        others = [{field: name + "2"}, {"user" if field != "user" else "cache_salt": name}]
        assert [n_cached(path, body, who) for who in ({field: name}, *others)] == [0, 0, 0]
        assert n_cached(path, body, {field: name}) > 150


@pytest.mark.parametrize(
    ("path", "parameters"),
    [
        ("/v1/chat/completions", ChatParams),
        ("/v1/responses", ResponseCreateParamsBase),
        ("/v1/messages", MessageCreateParamsBase),
        ("/api/chat", ollama.Options),
    ],
)
def test_no_field_of_a_client_is_taken_for_a_misspelling(fleet, path, parameters):
    for name in parameters.__annotations__:
        assert "did you mean" not in fleet.http.post(path, json={name: ""}).text


@pytest.mark.parametrize(
    "field",
    [{"reasoning_format": "auto"}, {"repetition_penalty_range": 0}, {"reasoning_effort": ""}],
)
def test_a_name_with_another_word_or_a_blank_effort_is_passed_over(fleet, field):
    body = bodies("Hi")["/v1/chat/completions"] | field
    assert fleet.http.post("/v1/chat/completions", json=body).status_code == 200


@pytest.mark.parametrize(
    ("path", "ending"),
    [
        ("/v1/responses", 'event: error\ndata: {"type":"error","code":'),
        ("/v1/messages", 'event: error\ndata: {"type":"error","error":{"type":'),
        ("/api/chat", '{"error":"'),
    ],
)
def test_a_failure_ends_a_stream_with_an_error(fleet, path, ending):
    fields = {"model": "repeater", "json_schema": {"type": "array", "uniqueItems": True}}
    response = fleet.http.post(path, json=bodies("Go.")[path] | fields | {"stream": True})
    assert response.status_code == 200
    assert "uniqueItems" in response.text.partition(ending)[2]
    fleet.wait_for_log(rf"POST {path} 200 repeater .*uniqueItems")


def test_the_log_has_a_line_for_each_request_and_no_prompt(fleet):
    start = len(fleet.log)
    for path, body in bodies("xyzzy").items():
        fleet.http.post(path, json=body | {"chat_id": "xyzzy", "novelty": 1})
        fleet.wait_for_log(rf"POST {path} 200 plain \| \d+ prompt tokens .* 1 generated in .* s\n")
    fleet.http.post("/v1/chat/completions", json={"messages": [{"role": "xyzzy!", "content": ""}]})
    fleet.wait_for_log(r"POST /v1/chat/completions 400 plain .* role")
    log = fleet.log[start:]
    assert "xyzzy" not in log
    assert log.count("'novelty' has no effect") == 1


def test_no_value_in_any_field_fails_the_server(fleet):
    names = [
        *("input", "instructions", "tools", "tool_choice", "text", "reasoning", "include"),
        *("previous_response_id", "messages", "system", "thinking", "output_config", "metadata"),
        *("stop_sequences", "options", "format", "think", "context", "images", "suffix", "model"),
        *("input_extra", "json_schema", "max_tokens", "top_logprobs", "cache_salt", "tokens"),
    ]
    keys = ["type", "role", "content", "name", "text", "id", "source", "output", "schema", "images"]
    words = ["user", "assistant", "text", "tool_use", "tool_result", "function_call", "reasoning"]
    rng = random.Random(0)

    def value(depth=0):
        kind = rng.randrange(4 if depth < 3 else 2)
        if kind < 2:
            return rng.choice([None, True, -1, 3, 10**30, 0.5, ""] if kind else words)
        if kind == 2:
            return [value(depth + 1) for _ in range(rng.randrange(3))]
        return {key: value(depth + 1) for key in rng.sample(keys[:3] * 3 + keys, rng.randrange(5))}

    paths = [*bodies("a").items(), ("/detokenize", {}), ("/v1/messages/count_tokens", {})]
    for path, body in paths:
        for _ in range(60):
            change = {rng.choice(names): value()}
            response = fleet.http.post(path, json=body | {"max_tokens": 2} | change)
            assert response.status_code in (200, 400, 404), (path, change)
