"""Bad requests, strangers and wrong arguments."""

import json
import random

import openai
import pytest
from click.testing import CliRunner
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as ChatParams
from openai.types.completion_create_params import CompletionCreateParamsStreaming as Params

from skainet_cli.main import main
from skainet_cli.server.guard import Access
from skainet_cli.server.sizes import MAX_BODY_BYTES

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
CHAT = "/v1/chat/completions"


def refusal(response, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def schema(definition):
    return {"type": "json_schema", "json_schema": {"name": "it", "schema": definition}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"messages": None}, "'messages' is missing"),
        ({"messages": []}, "at least one message"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "data: URL"),
        ({"messages": [{"role": "user", "content": [{"type": "image", "image": "a"}]}]}, "data:"),
        ({"temprature": 0}, "did you mean 'temperature'"),
        ({"maxTokens": 1}, "did you mean 'max_tokens'"),
        ({"stpo": "a"}, "did you mean 'stop'"),
        ({"grammar": "root ::= 'a'"}, "'grammar' is not supported"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": "2"}, "max_tokens"),
        ({"n": 257}, "256"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"mirostat": 2}, "'mirostat' is not supported"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"reasoning_effort": "frantic"}, "reasoning"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": [{"function": {"name": "f", "strict": "yes"}}]}, "strict"),
        ({"response_format": {"type": "json_schema"}}, "json_schema"),
        ({"response_format": schema({"type": "nonsense"})}, "cannot be enforced"),
    ],
)
def test_a_bad_request_is_told_why(tiny, change, words, stream):
    assert (
        words in refusal(tiny.http.post(CHAT, json=HELLO | change | {"stream": stream}))["message"]
    )


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("completions", {"prompt": ""}),
        ("completions", {"prompt": [1, "a"]}),
        ("completions", {"prompt": [10**30]}),
        ("completions", {"prompt": ["a"] * 200, "n": 2}),
        ("completions", {"prompt": "a", "suffix": "b"}),
        ("completions", {"prompt": "a", "best_of": 3}),
        ("embeddings", {"input": "a"}),
    ],
)
def test_the_other_endpoints_refuse_too(tiny, path, body):
    refusal(tiny.http.post(f"/v1/{path}", json=body))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b"{",
        b"\xff",
        b"[" * 100_000,
        b'{"prompt":"\\ud800"}',
        b'{"prompt":"a","top_p":NaN}',
    ],
    ids=lambda content: ascii(content[:20]),
)
def test_a_body_that_is_no_json_object(tiny, content):
    assert "JSON" in refusal(tiny.http.post("/v1/completions", content=content))["message"]


def test_no_value_in_any_field_fails_the_server(tiny):
    names = sorted({*ChatParams.__annotations__, *Params.__annotations__, "regex", "top_k"})
    values = [None, True, -1, 0, 3, 10**30, 0.5, 1e300, "", "a", [], [[]], [{}], {}, {"a": {}}]
    rng = random.Random(0)
    for path, body in [(CHAT, HELLO), ("/v1/completions", {"prompt": "a", "max_tokens": 2})]:
        for _ in range(250):
            change = {rng.choice(names): rng.choice(values)}
            assert tiny.http.post(path, json=body | change).status_code in (200, 400), change


def test_what_changes_nothing_is_accepted(tiny):
    body = HELLO | {"user": "me", "store": False, "audio": None, "modalities": ["text"], "stop": []}
    assert tiny.http.post(CHAT, content=json.dumps(body).encode("utf-8-sig")).status_code == 200


@pytest.mark.parametrize(
    "change",
    [
        {"stop": ""},
        {"stop": [""]},
        {"max_tokens": 2.0, "n": 1.0},
        {"tools": [], "parallel_tool_calls": False, "stream_options": None},
        {"metadata": {"a": "b"}, "service_tier": "auto", "cache_prompt": True},
        {"verbosity": "low", "keep_alive": "5m", "num_ctx": 2048, "chat_id": "7", "tool_ids": []},
        {"top_k": -1, "mirostat": 0, "typical_p": 1.0, "logit_bias": [], "enable_thinking": False},
        {"max_tokens": -1, "max_completion_tokens": 2, "tools": [{"type": "web_search"}]},
    ],
    ids=str,
)
def test_what_clients_add_leaves_the_answer_as_it_is(tiny, change):
    plain, changed = (tiny.http.post(CHAT, json=HELLO | {"seed": 1} | c) for c in ({}, change))
    assert changed.json()["choices"] == plain.json()["choices"]


def test_a_wrong_base_url_is_told_the_right_one(tiny):
    assert CHAT in refusal(tiny.http.post("/v1/v1/chat/completions", json=HELLO), 404)["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_does_not_fit(tiny, stream):
    with pytest.raises(openai.BadRequestError, match=r"5000 tokens.*4096") as caught:
        tiny.complete([5] * 5000, stream=stream)
    assert caught.value.code == "context_length_exceeded"


def test_a_body_is_limited_whether_or_not_it_says_its_length(tiny):
    content = b" " * (MAX_BODY_BYTES + 1)
    refusal(tiny.http.post(CHAT, content=content), 413)
    refusal(tiny.http.post(CHAT, content=iter([content])), 413)


def test_no_request_names_a_file_to_load(tiny, smol_file, tmp_path):
    assert tiny.http.post(CHAT, json=HELLO | {"model": str(smol_file)}).json()["model"] == "tiny"
    (tmp_path / "schema.json").write_text('{"type": "boolean"}')
    by_reference = schema({"$ref": (tmp_path / "schema.json").as_uri()})
    refusal(tiny.http.post(CHAT, json=HELLO | {"response_format": by_reference}))
    refusal(tiny.http.get("/static/%2e%2e/app.py"), 404)
    assert refusal(tiny.http.get("/v1/models/other"), 404)["code"] == "model_not_found"
    assert tiny.client.models.retrieve("tiny").id == "tiny"


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "localhost.example:80"},
        {"host": "192.0.2.1"},
        {"origin": "https://site.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
    ids=str,
)
def test_a_foreign_host_or_origin_is_refused(tiny, headers):
    refusal(tiny.http.post(CHAT, json=HELLO, headers=headers), 403)
    refusal(tiny.http.get("/", headers=headers), 403)


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST", "[::1]:8000", "127.0.0.1"])
def test_the_servers_own_names_are_accepted(tiny, host):
    assert tiny.http.get("/health", headers={"host": host, "origin": f"http://{host}"}).is_success


def test_a_public_server_goes_by_any_address_but_not_by_any_name():
    access = Access.at("0.0.0.0", "key", ["llm.example"], [])
    hosts = ["192.0.2.1:8000", "llm.example", "rebound.example", ""]
    assert [access.knows_host(host) for host in hosts] == [True, True, False, False]


def test_an_api_key_and_an_allowed_site(serving, tiny_folder):
    site = "https://site.example"
    with serving(tiny_folder, "--api-key", "sesame", "--allow-origin", site) as server:
        for path in ("/v1/models", "/metrics", "/status"):
            assert refusal(server.http.get(path), 401)["code"] == "invalid_api_key"
        with pytest.raises(openai.AuthenticationError):
            server.client.chat.completions.create(model="any", **HELLO)
        assert server.client_with("sesame").chat.completions.create(model="any", **HELLO).choices
        assert server.http.get("/health").is_success
        preflight = {"origin": site, "access-control-request-method": "POST"}
        allowed = server.http.options(CHAT, headers=preflight).headers
        assert allowed["access-control-allow-origin"] == site
        assert "sesame" not in server.log


def test_the_server_does_not_start_on_wrong_terms(tiny, tiny_folder):
    def complaint(*options):
        arguments = ["serve", str(tiny_folder), "--port", "0", *options]
        result = CliRunner(env={"SKAINET_API_KEY": None}).invoke(main, arguments)
        assert result.exit_code
        return result.stderr

    assert "needs an API key" in complaint("--host", "0.0.0.0")
    assert "not empty" in complaint("--api-key", "")
    assert "another --host or --port" in complaint("--port", str(tiny.address[1]))
    assert "top_p must be" in complaint("--top-p", "2")
