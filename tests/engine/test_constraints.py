"""Schemas, patterns, reasoning and tool calls."""

import enum
import json
import re
from typing import Literal

import pytest

import needs
import skainet

pydantic = needs.module("pydantic")
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Oslo", "Lima"]}},
            "required": ["city"],
        },
    },
}


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Item(pydantic.BaseModel):
    size: Size
    count: int = pydantic.Field(ge=-3, le=17)
    note: str | None = pydantic.Field(None, max_length=6)


class Order(pydantic.BaseModel):
    items: list[Item] = pydantic.Field(min_length=1, max_length=2)
    rush: Literal["yes", "no"] | None = None
    year: int = pydantic.Field(gt=1990, lt=2031)


def test_a_nested_model_validates_for_a_hundred_seeds(model):
    options = {"json_schema": Order, "temperature": 2, "max_tokens": 300}
    orders = [model.generate("Order:", seed=seed, **options) for seed in range(100)]
    assert all(isinstance(order.parsed, Order) for order in orders)
    assert len({order.text for order in orders}) > 90


DIGIT = {"enum": [1, 2]}


@pytest.mark.parametrize(
    ("schema", "keys"),
    [
        ({"properties": {"a": DIGIT}, "required": ["a"]}, {"a"}),
        ({"properties": {"properties": DIGIT}, "required": ["properties"]}, {"properties"}),
        ({"properties": {"a": DIGIT}, "required": ["a", "b"]}, {"a", "b"}),
        ({"allOf": [{"properties": {key: DIGIT}, "required": [key]} for key in "ab"]}, {"a", "b"}),
    ],
)
def test_an_object_keeps_to_its_keys_unless_that_would_leave_no_answer(model, schema, keys):
    ending = {model.tokenizer.encode(f"a{c}")[-1]: bias for c, bias in (("1", 20), ("}", 20))}
    bias = ending if len(keys) > 1 else {}
    options = {"json_schema": schema | {"type": "object"}, "logit_bias": bias, "max_tokens": 200}
    for seed in range(10):
        text = model.generate("Hi", seed=seed, **options).text
        found = re.findall(r'"(\w+)": ', text)
        assert set(found[:2]) == keys


def test_the_real_model_extracts(real_model):
    schema = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
    answer = real_model.chat(
        "Ada is 36 years old. Give her age as JSON.", json_schema=schema, temperature=0
    )
    assert answer.parsed["age"] == 36


@pytest.mark.parametrize(
    "pattern", [r"\d{3}/\d{2}", r"^(yes|no)$", "a\nb", r'"[à-ü]+"x', r"\\\w", ""]
)
def test_a_pattern_is_matched_whole(model, pattern):
    for seed in range(5):
        completion = model.generate("Hi", regex=pattern, seed=seed, ignore_eos=True)
        assert re.fullmatch(pattern, completion.text)
        assert completion.finish_reason == "stop"


def test_forced_tokens_go_through_as_one_step(load, cache_kind, steps):
    pattern = "[01] is the answer to everything: [01]"
    completion = load(cache_kind).generate([11], regex=pattern, speculate=False)
    assert re.fullmatch(pattern, completion.text)
    assert len(completion.tokens) > 10
    assert len(steps.rows) <= 4


def test_json_that_was_cut_off_does_not_parse(model):
    cut = model.generate("Hi", json_schema={"type": "integer", "minimum": 1000}, max_tokens=2)
    with pytest.raises(skainet.ConstraintError, match="cut off"):
        _ = cut.parsed


def nested(depth):
    schema = {"type": "integer"}
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    return schema


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"json_schema": {"type": "integer", "minimum": 3, "maximum": 2}}, "minimum"),
        ({"json_schema": {"$ref": "#/nowhere"}}, "nowhere"),
        ({"json_schema": {"$ref": "#"}}, "no text satisfies"),
        ({"json_schema": nested(5000)}, "nested more than"),
        ({"json_schema": {"const": {1, 2}}}, "not JSON"),
        ({"json_schema": "object"}, "dict or a pydantic class"),
        ({"regex": "(a"}, "unclosed group"),
        ({"regex": "a(?=b)"}, "look-around"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused_by_name(model, options, cause):
    with pytest.raises(skainet.ConstraintError, match=rf"\b{cause}\b") as refusal:
        model.stream("Hi", **options)
    assert "\n" not in str(refusal.value)


def test_a_constraint_leaves_the_reasoning_free(chat_model):
    model = chat_model("qwen35", "qwen35")
    (closer,) = model.tokenizer.encode("</think>")
    options = {
        "json_schema": {"enum": ["a", "b"]},
        "logit_bias": {closer: 4},
        "seed": 0,
        "temperature": 1,
    }
    completion = model.chat("Well?", **options)
    assert len(completion.reasoning) > 3
    assert completion.parsed in ("a", "b")
    chunks = list(model.stream_chat("Well?", **options))
    assert "".join(chunk.reasoning for chunk in chunks) == completion.reasoning
    assert "".join(chunk.text for chunk in chunks) == completion.text
    direct = model.chat("Well?", reasoning=False, **options)
    assert (direct.reasoning, direct.text) in (("", '"a"'), ("", '"b"'))


@pytest.mark.parametrize(("name", "template"), [("qwen3", "qwen3"), ("qwen35", "qwen35")])
def test_a_demanded_call_is_parsed_streamed_and_rendered_again(chat_model, name, template):
    model = chat_model(name, template)
    choice = {"type": "function", "function": {"name": "weather"}}
    options = {"tools": [WEATHER], "tool_choice": choice, "reasoning": False, "seed": 0}
    completion = model.chat("Is it warm?", **options)
    (call,) = completion.tool_calls
    assert (completion.finish_reason, call.name, completion.text) == ("tool_calls", "weather", "")
    assert (
        json.loads(completion.message["tool_calls"][0]["function"]["arguments"]) == call.arguments
    )

    chunks = list(model.stream_chat("Is it warm?", **options))
    assert [call for chunk in chunks for call in chunk.tool_calls] == [call]
    assert chunks[-1].finish_reason == "tool_calls"

    result = {"role": "tool", "tool_call_id": call.id, "content": "19 degrees"}
    history = [{"role": "user", "content": "Is it warm?"}, completion.message, result]
    shown = model.tokenizer.decode(model.apply_chat_template(history, tools=[WEATHER]))
    assert re.search(rf"warm\?.*{call.arguments['city']}.*19 degrees", shown, re.DOTALL)


def test_a_strict_tool_is_enforced_once_the_model_chooses_to_call(chat_model):
    model = chat_model()
    parameters = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
    function = {"name": "count", "strict": True, "parameters": parameters}
    options = {"tools": [{"type": "function", "function": function}], "reasoning": False}
    (opener,) = model.tokenizer.encode("<tool_call>", add_bos=False)
    for seed in range(5):
        options |= {"seed": seed, "max_tokens": 120}
        calling = model.chat("Hi", logit_bias={opener: 100}, **options)
        assert calling.tool_calls
        assert all(call.name == "count" for call in calling.tool_calls)
        assert all(call.arguments in ({"n": 1}, {"n": 2}) for call in calling.tool_calls)
        banned = dict.fromkeys([opener, *model.tokenizer.eos_ids], -100)
        answering = model.chat("Hi", logit_bias=banned, **options)
        assert answering.text
        assert not answering.tool_calls
