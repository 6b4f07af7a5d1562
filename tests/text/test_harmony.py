"""The format of gpt-oss: channels, efforts, calls, grammars and end tokens."""

import json

import pytest

import skainet
from skainet.text import ChatFormat
from tiny import fixed_reply
from tiny.tool_support import allows

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"name": "weather", "description": "Looks outside.", "parameters": CITY}]
THOUGHT = "<|channel|>analysis<|message|>Hm, to=functions.weather?<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
OSLO = '{"city": "Oslo"}'
CALLS = [
    f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{OSLO}",
    f" to=functions.weather<|channel|>commentary json<|message|>{OSLO}",
    f"<|channel|>commentary to=functions.weather<|message|>{OSLO}",
]
SLIPS = [
    CALLS[0].replace("commentary", "analysis") + "<|call|>",
    CALLS[0].replace("functions.", ""),
]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harmony")
    return skainet.load_tokenizer(fixed_reply.write_model("gpt-oss", "Hi", folder))


def parsed(prompt, reply, **options):
    """The reasoning, content and calls, which must not depend on how the reply is cut."""
    whole, streamed = prompt.parser(**options), prompt.parser(**options)
    whole.finish(reply)
    for character in reply:
        streamed.push(character)
    streamed.finish()
    assert whole.message() == streamed.message()
    return whole.reasoning, whole.content, [(c.name, c.arguments) for c in whole.tool_calls]


def rendered(tokenizer, messages="Go", **options):
    ids = ChatFormat(tokenizer).prompt(messages, **options).ids
    tokens = tokenizer.vocabulary.tokens
    return "".join(tokenizer.token_bytes(i).decode() or tokens[i] for i in ids)


@pytest.mark.parametrize("call", [*CALLS, *SLIPS])
def test_a_call_follows_reasoning_and_a_remark(tokenizer, call):
    prompt = ChatFormat(tokenizer).prompt("Go", tools=TOOLS)
    remark = "<|channel|>commentary<|message|>I will look.<|end|><|start|>assistant"
    calls = [("weather", {"city": "Oslo"})]
    assert parsed(prompt, call) == ("", "", calls)
    expected = "Hm, to=functions.weather?", "I will look.", calls
    assert parsed(prompt, THOUGHT + remark + call) == expected


@pytest.mark.parametrize(
    ("reply", "reasoning", "content"),
    [
        (f"{THOUGHT}{FINAL}Sunny.", "Hm, to=functions.weather?", "Sunny."),
        (f"{FINAL}Write `<|end|>` last.<|return|>", "", "Write `<|end|>` last."),
        ("<|channel|>final <|constrain|>json<|message|>{}", "", "{}"),
        ("<|channel|>analysis<|message|>Cut of", "Cut of", ""),
        ("<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>fi", "So.", ""),
        ("<|channel|>analysis to=python code<|message|>1 + 1", "1 + 1", ""),
        ("No header.", "", "No header."),
        (f"{THOUGHT}No channel.", "Hm, to=functions.weather?", "No channel."),
    ],
)
@pytest.mark.parametrize("tools", [None, TOOLS])
def test_channels(tokenizer, tools, reply, reasoning, content):
    prompt = ChatFormat(tokenizer).prompt("Go", tools=tools)
    assert parsed(prompt, reply) == (reasoning, content, [])


def test_a_call_that_ends_as_a_message_may_be_followed_by_more(tokenizer):
    prompt = ChatFormat(tokenizer).prompt("Go", tools=TOOLS)
    reply = "<|end|><|start|>assistant".join([*CALLS, f"{FINAL}Done."])
    assert parsed(prompt, reply) == ("", "Done.", [("weather", {"city": "Oslo"})] * 3)


def test_a_call_of_an_unknown_tool_stays_text(tokenizer):
    prompt = ChatFormat(tokenizer).prompt("Go", tools=TOOLS)
    _, content, calls = parsed(prompt, CALLS[0].replace("weather", "other"))
    assert ("other" in content, OSLO in content, calls) == (True, True, [])


def test_a_stop_string_ends_only_the_answer(tokenizer):
    prompt = ChatFormat(tokenizer).prompt("Go")
    reply = f"{THOUGHT}{FINAL}Yes, no."
    assert parsed(prompt, reply, stops=[","]) == ("Hm, to=functions.weather?", "Yes", [])


def test_grammars_leave_the_reasoning_free(tokenizer):
    chat = ChatFormat(tokenizer)
    required = chat.prompt("Go", tools=TOOLS, tool_choice="required").grammar()
    strict = chat.prompt("Go", tools=[TOOLS[0] | {"strict": True}]).grammar()
    either = chat.prompt("Go", tools=TOOLS)
    answer = either.grammar(f"%json {json.dumps(CITY)}")
    for thought in "", THOUGHT:
        for grammar in required, strict, answer:
            assert all(allows(tokenizer, grammar, thought + call) for call in CALLS)
            assert not allows(tokenizer, grammar, thought + CALLS[0].replace('"Oslo"', "1"))
            assert allows(tokenizer, grammar, f"{thought}{FINAL}Text") == (grammar is strict)
            assert allows(tokenizer, grammar, thought + FINAL + OSLO) == (grammar is not required)
            assert not allows(tokenizer, grammar, thought + OSLO)
        assert parsed(either, thought + FINAL + OSLO, has_answer_grammar=True)[1:] == (OSLO, [])
        assert all(parsed(either, thought + call, has_answer_grammar=True)[2] for call in CALLS)


def test_a_continued_answer_has_its_header_already(tokenizer):
    messages = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "It is"}]
    assert rendered(tokenizer, messages, continue_final_message=True).endswith(f"{FINAL}It is")
    prompt = ChatFormat(tokenizer).prompt(messages, continue_final_message=True)
    assert parsed(prompt, " sunny.") == ("", " sunny.", [])
    assert allows(tokenizer, prompt.grammar("/ [a-z]+/"), " sunny")


@pytest.mark.parametrize(
    ("asked", "effort"), [(None, "medium"), ("minimal", "low"), ("high", "high"), ("xhigh", "high")]
)
def test_efforts(tokenizer, asked, effort):
    assert f"Reasoning: {effort}" in rendered(tokenizer, reasoning=asked)


def test_reasoning_is_switched_off_by_an_empty_analysis(tokenizer):
    ending = "<|start|>assistant<|channel|>analysis<|message|><|end|><|start|>assistant"
    assert rendered(tokenizer, reasoning=False).endswith(ending)


def test_a_call_goes_through_the_api_and_back_with_its_reasoning(tmp_path):
    with skainet.load(fixed_reply.write_model("gpt-oss", THOUGHT + CALLS[0], tmp_path)) as model:
        reply = model.chat("Go", tools=TOOLS)
        assert [(c.name, c.arguments) for c in reply.tool_calls] == [("weather", {"city": "Oslo"})]
        result = {"role": "tool", "content": "Rain"}
        history = [{"role": "user", "content": "Go"}, reply.message | {"content": "Wait."}, result]
        text = rendered(model.tokenizer, history, tools=TOOLS)
    assert all(part in text for part in (THOUGHT, "Wait.", OSLO, "Rain"))


def test_the_end_of_a_message_does_not_end_the_reply(tokenizer):
    ids = tokenizer.vocabulary.ids
    assert {ids["<|return|>"], ids["<|call|>"]} <= tokenizer.eos_ids
    assert ids["<|end|>"] not in tokenizer.eos_ids
