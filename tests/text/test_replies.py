import json
import random

import pytest

from skainet.text import ReplyParser, calls
from skainet.text.replies import reasoning
from tiny.calls import ARGUMENTS, CALLS, SCHEMAS

FORMATS = {type(form).__name__: form for form in calls.FORMATS.values()}
THINK = reasoning.Reasoning("<think>", "</think>")


def parse(text, name="Hermes", size=10**6, thought=THINK):
    parser = ReplyParser(thought, FORMATS[name], SCHEMAS)
    deltas = [parser.push(text[i : i + size]) for i in range(0, len(text), size)]
    deltas.append(parser.finish())
    assert "".join(delta.content for delta in deltas) == parser.content
    assert "".join(delta.reasoning for delta in deltas) == parser.reasoning
    assert [call for delta in deltas for call in delta.tool_calls] == parser.tool_calls
    return parser


@pytest.mark.parametrize("name", FORMATS)
def test_reasoning_content_and_a_call(name):
    reply = parse(f"<think>\nHm.\n</think>\n\nI will look.\n{CALLS[name]}\n", name, size=3)
    assert (reply.reasoning, reply.content) == ("Hm.", "I will look.")
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("f", ARGUMENTS)]


@pytest.mark.parametrize("name", ["Hermes", "Xml", "Gemma", "MistralArgs"])
def test_several_calls_have_their_own_ids(name):
    message = parse(f"{CALLS[name]}\n{CALLS[name]}", name).message()
    first, second = message["tool_calls"]
    assert message["content"] is None
    assert first["id"] != second["id"]
    assert json.loads(second["function"]["arguments"]) == ARGUMENTS


def test_llama_calls_without_a_marker_but_may_also_answer_in_json():
    assert parse(CALLS["Llama"].removeprefix("<|python_tag|>"), "Llama").tool_calls
    assert parse('{"name": "Ada", "age": 3}', "Llama").content == '{"name": "Ada", "age": 3}'


@pytest.mark.parametrize(
    "body",
    [
        '{"name": "f", "arguments": {"days": ',
        '{"name": "unknown", "arguments": {}}',
        '{"name": "f", "arguments": [1]}',
        '{"name": "f", "arguments": {"days": NaN}}',
        '{"name": "f", "arguments": {"city": "\\ud800"}}',
        "[" * 5000,
        "",
    ],
    ids=lambda body: body[-20:],
)
def test_a_malformed_call_stays_text_and_spoils_no_other(body):
    text = f"So: <tool_call>{body}</tool_call>"
    reply = parse(text + CALLS["Hermes"])
    assert (reply.content, len(reply.tool_calls)) == (text, 1)


def test_reasoning_that_the_prompt_opened():
    thought = reasoning.Reasoning("<think>", "</think>", is_open=True)
    reply = parse("Hm.\n</think>\n\nYes.", thought=thought)
    assert reply.message() == {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}
    assert parse("Cut off </thi", thought=thought).reasoning == "Cut off </thi"


def test_text_streams_without_waiting():
    parser = ReplyParser(THINK, FORMATS["Hermes"], SCHEMAS)
    assert [parser.push(text).content for text in ("A", " <", "b")] == ["A", "", " <b"]


@pytest.mark.parametrize("name", FORMATS)
def test_any_chunking_of_a_damaged_reply_gives_one_result_and_loses_nothing(name):
    rng = random.Random(0)
    for _ in range(200):
        text = rng.choice(["", " \n", "<think> a </think> ", "<thi", "b "]) + CALLS[name] * 2
        for _ in range(rng.randrange(4)):
            at, other = rng.randrange(len(text)), rng.randrange(len(text))
            text = (
                text[:at] + text[other : other + rng.randrange(9)] + text[at + rng.randrange(9) :]
            )
        whole = parse(text, name)
        assert parse(text, name, rng.randint(1, 7)).message() == whole.message()
        if not whole.tool_calls and "think>" not in text:
            assert whole.content == text
