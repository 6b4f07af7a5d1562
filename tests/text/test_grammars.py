import json
import random
from typing import Literal

import llguidance
import numpy as np
import pydantic
import pytest

import skainet
from skainet.text import ChatFormat, Detokenizer, grammar_tokenizer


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
    text, parser = Detokenizer(tokenizer, markers=prompt.markers), prompt.parser()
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


def test_a_free_reply_has_no_grammar(chat_tokenizer):
    assert ChatFormat(chat_tokenizer("qwen3")).prompt("Go", tools=TOOLS).grammar() is None


def test_what_cannot_be_enforced_is_refused(chat_tokenizer):
    tool = {"name": "f", "parameters": {"minProperties": 1}}
    prompt = ChatFormat(chat_tokenizer("qwen35")).prompt("Go", tools=[tool], tool_choice="required")
    with pytest.raises(skainet.ConstraintError, match="minProperties"):
        prompt.grammar()


def test_forced_text_gets_no_leading_space(published):
    tokenizer = published("llama-spm")
    guide = grammar_tokenizer(tokenizer, tokenizer.size, tokenizer.eos_ids)
    assert b"".join(map(tokenizer.token_bytes, guide.tokenize_str('{"é": 1'))) == '{"é": 1'.encode()
