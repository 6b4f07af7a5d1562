"""Replies and schemas as a caller meets them, on models whose reply is known."""

import http.server
import json
import re
import threading

import pytest

import skainet
from tiny import chat


def about(case):
    return case["about"]


def tool(parameters, **more):
    return {"type": "function", "function": {"name": "f", "parameters": parameters, **more}}


@pytest.mark.parametrize("case", chat.CONVERSATIONS["replies"], ids=about)
def test_a_reply_that_real_models_write(replying, case):
    model = replying(case["template"], case["reply"])
    completion = model.chat("Go.", **case["options"])
    if case.get("or_no_call") and not completion.tool_calls:
        assert completion.text == case["reply"].partition("</think>")[2].lstrip()
    else:
        assert [call.arguments for call in completion.tool_calls] == case.get("calls", [])
        assert completion.text == case.get("text", completion.text)
    chunks = list(model.stream_chat("Go.", **case["options"]))
    assert "".join(chunk.text for chunk in chunks) == completion.text
    assert [call for chunk in chunks for call in chunk.tool_calls] == completion.tool_calls
    assert chunks[-1].finish_reason == completion.finish_reason


@pytest.mark.parametrize("template", ["qwen3", "qwen35", "gemma4", "lfm2"])
@pytest.mark.parametrize("case", chat.CONVERSATIONS["schemas"], ids=about)
def test_a_schema_that_real_clients_send(replying, case, template):
    options = {key: value for key, value in case.items() if key != "about"}
    assert replying(template).chat("Go.", max_tokens=1, reasoning=False, **options).tokens


def test_a_stop_string_ends_the_answer_and_is_named(replying):
    model = replying("qwen35", "a. b</think>c. d")
    completion = model.chat("Go.", stop=["!", "."], ignore_eos=True, max_tokens=9)
    assert (completion.reasoning, completion.text, completion.stop_string) == ("a. b", "c", ".")
    assert (completion.finish_reason, len(completion.tokens)) == ("stop", 1)
    assert model.generate("Go.", stop=".").stop_string == "."
    assert model.chat("Go.", stop="!").stop_string is None


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "array", "uniqueItems": True}, [1, 2], [1, 1]),
        ({"type": "string", "pattern": r"^(?!-)[\p{L}-]+$"}, "é-a", "-a"),
        ({"type": "object", "propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}),
        ({"type": "number", "multipleOf": 0.01, "not": {"const": 1}}, 0.07, 1),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, 1.5, 1),
        ({"properties": {"a": {}, "b": {}}, "minProperties": 2}, {"a": 1, "b": 2}, {"a": 1}),
        ({"type": "object", "dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
    ],
)
def test_what_no_grammar_enforces_is_checked_on_the_answer(replying, schema, good, bad):
    options = {"json_schema": schema, "temperature": 0}
    model = replying("qwen2", json.dumps(good, ensure_ascii=False))
    assert model.chat("Go.", **options).parsed == good
    model = replying("qwen2", json.dumps(bad))
    for ask in (
        lambda: model.chat("Go.", **options),
        lambda: model.generate("Go.", **options),
        lambda: model.chat_batch(["Go."], **options),
        lambda: list(model.stream_chat("Go.", **options)),
    ):
        with pytest.raises(skainet.ConstraintError, match="breaks the schema's"):
            ask()


def test_only_a_strict_tool_is_checked(replying):
    schema = {"properties": {"a": {"type": "array", "uniqueItems": True}}}
    model = replying("llama3", '{"name": "f", "parameters": {"a": [1, 1]}}')
    options = {"temperature": 0}
    assert model.chat("Go.", tools=[tool(schema)], **options).tool_calls[0].arguments == {
        "a": [1, 1]
    }
    with pytest.raises(skainet.ConstraintError, match=r"call of f .* uniqueItems at \$\.a"):
        model.chat("Go.", tools=[tool(schema, strict=True)], **options)


def test_a_remote_reference_is_never_fetched(replying):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        remote = {"$ref": f"http://127.0.0.1:{server.server_port}/schema.json"}
        for schema in remote, {"not": remote}:
            with pytest.raises(skainet.ConstraintError, match=r"schema\.json"):
                replying("qwen2", "[]").chat("Go.", json_schema=schema, temperature=0)
        server.shutdown()
    assert not asked


SEVEN = {"enum": [7]}


@pytest.mark.parametrize(
    "wrapper",
    [
        {"name": "n", "strict": True, "schema": SEVEN},
        {"type": "json_schema", "name": "n", "schema": SEVEN},
        {"type": "json_schema", "json_schema": {"name": "n", "schema": SEVEN}},
        tool(SEVEN),
    ],
)
def test_a_wrapped_schema_is_enforced(replying, wrapper):
    assert replying("qwen2", '"free"').chat("Go.", json_schema=wrapper).parsed == 7


def test_the_keys_of_a_mapping_are_enforced(replying):
    schema = {"type": "object", "propertyNames": {"enum": ["k"]}, "additionalProperties": SEVEN}
    options = {"json_schema": schema, "logit_bias": {ord('"'): 5}, "temperature": 0}
    assert replying("qwen2", '{"z": 7}').chat("Go.", **options).parsed == {"k": 7}


@pytest.mark.parametrize(
    ("options", "liked", "expected"),
    [
        ({"json_schema": {"type": "number", "minimum": 0, "maximum": 1}}, "3.", r"0\.3{20}"),
        ({"json_schema": {"type": "array", "maxItems": 1}}, "3]", r"\[3{20}\]"),
        ({"json_schema": {"type": "number"}}, "e9", r"9e99"),
        ({"json_schema": {"type": "string", "maxLength": 30}}, "3", r'"3{30}"'),
        ({"regex": "[0-9]{1,30}"}, "3", "3{30}"),
    ],
)
def test_only_a_json_number_has_a_bounded_count_of_digits(replying, options, liked, expected):
    bias = {ord(letter): 99 - place for place, letter in enumerate(liked)}
    completion = replying("qwen2").chat(
        "Go.", logit_bias=bias, temperature=0, max_tokens=60, **options
    )
    assert re.fullmatch(expected, completion.text)
    assert completion.finish_reason == "stop"


@pytest.mark.parametrize("template", ["qwen3", "qwen35", "gemma4", "lfm2", "llama3", "mistral"])
def test_a_demanded_call_streams_in_pieces(replying, template):
    schema = {"properties": {"a": {"enum": ["é\\x"]}, "b": SEVEN}, "required": ["a", "b"]}
    options = {"tools": [tool(schema)], "tool_choice": tool({}), "reasoning": False}
    options |= {"logit_bias": {ord("|"): 1}, "max_tokens": 200}  # a call's opener, not <think>
    chunks = list(replying(template).stream_chat("Go.", temperature=0, **options))
    pieces = [piece for chunk in chunks for piece in chunk.call_pieces]
    (call,) = [call for chunk in chunks for call in chunk.tool_calls]
    assert len(pieces) > 3
    assert {(piece.index, piece.id, piece.name) for piece in pieces} == {(0, call.id, "f")}
    assert (
        json.loads("".join(p.arguments for p in pieces)) == call.arguments == {"a": "é\\x", "b": 7}
    )
