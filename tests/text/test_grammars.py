import json
import random
from collections.abc import Callable
from typing import Literal

import llguidance
import numpy as np
import pydantic
import pytest

import skainet
from skainet.text import ChatFormat, Detokenizer, grammar_tokenizer
from skainet.text.constraints.schemas import schema_expression
from tiny.tool_support import allows


class Place(pydantic.BaseModel):
    name: str


class Trip(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, extra="forbid")
    note: str = ""
    city: str
    unit: Literal["1", "km"]
    days: int = pydantic.Field(ge=1, le=9)
    code: str = pydantic.Field(pattern="^[0-9]{3}$")
    tags: list[str] = []
    via: Place | None = None


TOOLS = [{"name": "trip", "parameters": Trip.model_json_schema()}, {"name": "rest"}]


def random_reply(tokenizer, prompt, grammar, seed):
    """What a model that is as random as the grammar allows would write, parsed."""
    rng = random.Random(seed)
    guide = grammar_tokenizer(tokenizer, tokenizer.size + 7, tokenizer.eos_ids)
    matcher = llguidance.LLMatcher(guide, grammar)
    text = Detokenizer(tokenizer, markers=prompt.markers)
    parser = prompt.parser(has_call_grammar=prompt.constrains_calls)
    ends = ["</parameter>", "</think>", '<|"|>', "<channel|>", '"', "]", "}"]
    closers = [tokenizer.encode_parts(tokenizer.control.split(e), continues=True) for e in ends]
    while True:
        assert not matcher.is_error(), matcher.get_error()
        allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)).tolist()
        tokens = rng.choice(closers)
        if matcher.validate_tokens(tokens) < len(tokens):
            tokens = [rng.choice(allowed)]
        if tokens[0] in tokenizer.eos_ids:
            parser.finish()
            return parser
        matcher.consume_tokens(tokens)
        parser.push("".join(map(text.push, tokens)))


@pytest.mark.parametrize("seed", range(4))
def test_a_named_function_is_called_with_valid_arguments(family, seed, chat_tokenizer):
    tokenizer = chat_tokenizer(family)
    choice = {"type": "function", "function": {"name": "trip"}}
    extra = {"enable_thinking": seed % 2 == 0}
    chat = ChatFormat(tokenizer)
    prompt = chat.prompt("Go", tools=TOOLS, tool_choice=choice, template_kwargs=extra)
    reply = random_reply(tokenizer, prompt, prompt.grammar(), seed)
    assert (reply.content, [call.name for call in reply.tool_calls]) == ("", ["trip"])
    Trip.model_validate(reply.tool_calls[0].arguments)
    result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "Done"}
    assert chat.prompt([{"role": "user", "content": "Go"}, reply.message(), result], tools=TOOLS)


def test_required_gives_a_call(family, chat_tokenizer):
    tokenizer = chat_tokenizer(family)
    prompt = ChatFormat(tokenizer).prompt("Go", tools=TOOLS, tool_choice="required")
    for seed in range(3):
        reply = random_reply(tokenizer, prompt, prompt.grammar(), seed)
        assert reply.tool_calls
        assert len(reply.tool_calls) == 1 or family not in ("phi3", "llama32")
        assert reply.content == ""


@pytest.mark.parametrize("family", ["qwen35", "qwen3", "gemma4"])
def test_a_schema_constrains_only_the_answer(family, chat_tokenizer):
    tokenizer = chat_tokenizer(family)
    prompt = ChatFormat(tokenizer).prompt("Go", template_kwargs={"enable_thinking": True})
    grammar = prompt.grammar('%json {"enum": [[1], [2]]}')
    replies = [random_reply(tokenizer, prompt, grammar, seed) for seed in range(12)]
    assert all(json.loads(reply.content) in ([1], [2]) for reply in replies)
    assert any(reply.reasoning for reply in replies)


DAYS = {"properties": {"days": {"type": "integer", "maximum": 9}}, "required": ["days"]}
STRICT = [{"type": "function", "function": {"name": "f", "parameters": DAYS, "strict": True}}]
HERMES = '<tool_call>\n{"name": "f", "arguments": {"days": 2}}\n</tool_call>'
CALLS = {
    "qwen3": HERMES,
    "phi3": HERMES,
    "qwen35": "<tool_call>\n<function=f>\n<parameter=days>\n2\n</parameter>\n</function>\n"
    "</tool_call>",
    "llama32": '<|python_tag|>{"name": "f", "parameters": {"days": 2}}',
    "mistral": '[TOOL_CALLS] [{"name": "f", "arguments": {"days": 2}}]',
    "gemma4": "<|tool_call>call:f{days:2}<tool_call|>",
    "lfm2": "<|tool_call_start|>[f(days=2)]<|tool_call_end|>",
}


@pytest.mark.parametrize("family", CALLS)
def test_a_strict_tool_leaves_text_free_and_calls_valid(family, chat_tokenizer):
    tokenizer, call = chat_tokenizer(family), CALLS[family]
    chat = ChatFormat(tokenizer)
    prompt = chat.prompt("Go", tools=STRICT, template_kwargs={"enable_thinking": False})
    for text in "", "Is 1 < 2 {or} [not]?\n", "<tool":
        assert allows(tokenizer, prompt.grammar(), text)
        assert allows(tokenizer, prompt.grammar(), text + call)
        assert not allows(tokenizer, prompt.grammar(), text + call.replace("2", "20"))
        assert not allows(tokenizer, prompt.grammar(), text + call.replace("days", "weeks"))
    assert chat.prompt("Go", tools=STRICT, tool_choice="none").grammar() is None


def test_a_strict_call_without_an_opener_is_valid_too(chat_tokenizer):
    tokenizer, call = chat_tokenizer("llama32"), CALLS["llama32"].removeprefix("<|python_tag|>")
    prompt = ChatFormat(tokenizer).prompt("Go", tools=STRICT)
    assert allows(tokenizer, prompt.grammar(), call)
    assert not allows(tokenizer, prompt.grammar(), call.replace("2", "20"))
    assert not allows(tokenizer, prompt.grammar(), " " + call.replace("2", "20"))


@pytest.mark.parametrize(("family", "opener"), [("qwen3", "<think>"), ("qwen35", "")])
def test_strict_calls_follow_free_reasoning(family, opener, chat_tokenizer):
    tokenizer, call = chat_tokenizer(family), CALLS[family]
    extra = {"enable_thinking": True}
    prompt = ChatFormat(tokenizer).prompt("Go", tools=STRICT, template_kwargs=extra)
    thought = f"{opener}\nA <tool_call> will do.\n</think>\n\n"
    for answer in "No.", call, f"Both.\n{call}\n{call}\n", f"{call} and {call}":
        assert allows(tokenizer, prompt.grammar(), thought + answer)
    assert not allows(tokenizer, prompt.grammar(), f"{thought}{call}\n{call.replace('2', '20')}")


def test_a_free_reply_has_no_grammar(chat_tokenizer):
    assert ChatFormat(chat_tokenizer("qwen3")).prompt("Go", tools=TOOLS).grammar() is None


@pytest.mark.parametrize("family", ["qwen35", "gemma4", "lfm2"])
@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"$ref": "#/$defs/days"}], "minProperties": 1, "$defs": {"days": DAYS}},
        {"properties": {"days": {"$ref": "#/properties/n"}, "n": DAYS["properties"]["days"]}},
    ],
)
def test_parameters_are_found_behind_references(family, schema, chat_tokenizer):
    tokenizer, call = chat_tokenizer(family), CALLS[family]
    options = {"tool_choice": "required", "template_kwargs": {"enable_thinking": False}}
    prompt = ChatFormat(tokenizer).prompt(
        "Go", tools=[{"name": "f", "parameters": schema}], **options
    )
    assert allows(tokenizer, prompt.grammar(), call)
    assert not allows(tokenizer, prompt.grammar(), call.replace("2", "20"))


def test_forced_text_gets_no_leading_space(tiny_tokenizer):
    tokenizer = tiny_tokenizer("llama")
    guide = grammar_tokenizer(tokenizer, tokenizer.size, tokenizer.eos_ids)
    assert b"".join(map(tokenizer.token_bytes, guide.tokenize_str('{"é": 1'))) == '{"é": 1'.encode()


@pytest.mark.parametrize(
    "model", [pydantic.BaseModel, pydantic.create_model("M", f=(Callable, ...))]
)
def test_a_class_without_a_json_schema_is_refused(model):
    with pytest.raises(skainet.ConstraintError, match="has no JSON schema"):
        schema_expression(model)
