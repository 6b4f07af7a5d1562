import json
import shutil

import pytest

import needs
import skainet
from skainet.formats.vocabulary import from_gguf, to_gguf
from skainet.text import ChatFormat, Tokenizer

USER = {"role": "user", "content": " Is 1 < 2 [or <b>not</b>] in Zürich?\n"}
SYSTEM = {"role": "system", "content": "Be brief."}
ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {
    "type": "function",
    "function": {"name": "weather", "description": "<é>", "parameters": CITY},
}
KNOW_TOOLS = ["qwen2", "qwen3", "qwen35", "gemma4", "llama31", "llama32", "mistral"]


def tool_turn(arguments, content="", call_id="abcdefghi", result="Sunny"):
    function = {"name": "weather", "arguments": arguments}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        USER,
        {"role": "assistant", "content": content, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


@pytest.fixture
def prompt(chat_tokenizer):
    return lambda template, *args, **options: ChatFormat(chat_tokenizer(template)).prompt(
        *args, **options
    )


@pytest.fixture
def expected_ids(chat_folder):
    def apply(folder, messages, **options):
        tokenizer = needs.module("transformers").PreTrainedTokenizerFast.from_pretrained(folder)
        return tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False, **options
        )

    return apply


@pytest.mark.parametrize("base", ["llama3", "llama"])
def test_ids_are_those_of_transformers(family, base, chat_folder, chat_tokenizer, expected_ids):
    chat, folder = ChatFormat(chat_tokenizer(family, base)), chat_folder(family, base)
    for messages in [USER], [USER, ANSWER, USER], [SYSTEM, USER][family == "gemma2" :]:
        for extra in {}, {"enable_thinking": False}, {"enable_thinking": True}:
            ids = chat.prompt(messages, template_kwargs=extra).ids
            assert ids == expected_ids(folder, messages, **extra)


TURNS = "{% for m in messages %}{% if m.role == 'user' %}QUESTION{% else %} {{ m.content }}</s>"
ALWAYS_A_SPACE = {
    "pre_tokenizer": None,
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ],
    },
}


@pytest.mark.parametrize(
    ("start", "question", "pipeline"),
    [
        ("{{ bos_token }}", "[INST] {{ m.content }}[/INST]", {}),
        ("{{ bos_token }}", " [{{ 'INST' }}] {{ m.content }} [/{{ 'INST' }}]", {}),
        ("", "{{ bos_token }}[{{ 'INST' }}] {{ m.content }} [/{{ 'INST' }}]", ALWAYS_A_SPACE),
    ],
    ids=["mistral-v0.3", "mistral-v0.2", "llama-2"],
)
def test_a_sentencepiece_gguf_gives_the_ids_of_transformers(
    start, question, pipeline, chat_folder, expected_ids, tmp_path
):
    template = start + TURNS.replace("QUESTION", question) + "{% endif %}{% endfor %}"
    folder = shutil.copytree(chat_folder(template, "llama"), tmp_path / "model")
    definition = json.loads((folder / "tokenizer.json").read_bytes())
    (folder / "tokenizer.json").write_text(json.dumps(definition | pipeline))
    metadata = to_gguf(skainet.load_tokenizer(folder).vocabulary)
    del metadata["tokenizer.ggml.skainet_space_prefix"]  # as other converters write it
    messages = [USER, {"role": "assistant", "content": "Yes."}, USER]
    ids = ChatFormat(Tokenizer(from_gguf(metadata))).prompt(messages).ids
    assert ids == expected_ids(folder, messages)


@pytest.mark.parametrize("family", KNOW_TOOLS)
def test_a_tool_turn_is_that_of_transformers(family, prompt, chat_folder, expected_ids):
    arguments = {"city": "<Oslo>"}
    expected = expected_ids(chat_folder(family), tool_turn(arguments), tools=[TOOL])
    assert prompt(family, tool_turn(arguments), tools=[TOOL]).ids == expected
    assert prompt(family, tool_turn(json.dumps(arguments), None), tools=[TOOL]).ids == expected


def test_no_template_drops_tools_calls_or_results(family, prompt, chat_tokenizer):
    messages = tool_turn('{"city": "Oslo"}', None, call_id="call_of_another_length")
    text = chat_tokenizer(family).decode(prompt(family, messages, tools=[TOOL]).ids)
    assert all(word in text for word in ("<é>", "Oslo", "Sunny"))


def test_users_cannot_spell_control_tokens(family, prompt, chat_tokenizer):
    tokenizer = chat_tokenizer(family)

    def ids(text):
        tool = {"name": "weather", "description": text, "parameters": CITY}
        messages = [*tool_turn({"city": text}, result=text), ANSWER, USER | {"content": text}]
        return prompt(family, messages, tools=[tool]).ids

    def control(ids):
        return [token for token in ids if token in tokenizer.control.ids.values()]

    spellings = "\ua000\ua001".join(tokenizer.control.ids)
    assert control(ids(spellings)) == control(ids("plain"))
    assert spellings in tokenizer.decode(ids(spellings))


def test_a_template_cannot_join_users_text_into_a_control_token(prompt):
    template = "{{ messages | map(attribute='content') | join | replace('x', '') }}"
    halves = [USER | {"content": "<|eot"}, USER | {"content": "_xid|>"}]
    assert 415 not in prompt(template, halves).ids


def test_users_text_survives_escaping_as_ascii(prompt, chat_tokenizer):
    template = "{{ messages[0].content | tojson(ensure_ascii=true) }}"
    text = "1 < 2, <|eot_id|> é \\ua000 \ua001"
    assert chat_tokenizer(template).decode(prompt(template, text).ids) == json.dumps(text)


@pytest.mark.parametrize("start", ["{{ bos_token }}", "{# bos_token #}"])
def test_exactly_one_bos(prompt, start):
    ids = prompt(start + "{{ messages[0].content }}", "<|begin_of_text|>").ids
    assert (ids[0], ids.count(414)) == (414, 1)


def test_the_next_turn_starts_with_the_history(prompt):
    first, second = prompt("qwen35", [USER]), prompt("qwen35", [USER, ANSWER, USER])
    history = prompt("qwen35", [USER], template_kwargs={"add_generation_prompt": False}).ids
    assert first.ids[: first.history_length] == second.ids[: len(history)] == history


def test_content_as_parts_and_other_spellings(prompt):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    given = [SYSTEM | {"role": "developer"}, {"role": "user", "content": parts, "tool_calls": []}]
    assert prompt("llama32", given).ids == prompt("llama32", [SYSTEM, USER | {"content": "ab"}]).ids


def test_tool_choice_none_offers_nothing(prompt):
    assert prompt("qwen2", "Hi", tools=[TOOL], tool_choice="none").ids == prompt("qwen2", "Hi").ids


def test_reasoning_is_switched_off_where_the_template_has_no_switch(prompt, chat_tokenizer):
    template = "{{ messages[0].content }}<think>"
    ids = prompt(template, "Hi", template_kwargs={"enable_thinking": False}).ids
    assert chat_tokenizer(template).decode(ids) == "Hi<think>\n</think>\n\n"


def test_a_long_conversation_is_within_the_limits(prompt):
    assert len(prompt("gemma4", [USER, ANSWER] * 200 + [USER]).ids) > 5000


def test_a_refusal_is_passed_on(prompt):
    with pytest.raises(skainet.TemplateError, match="refuses these messages: No system"):
        prompt("{{ messages }}{{ raise_exception('No system') }}", [SYSTEM, USER])


def test_a_missing_template_is_named(tiny_tokenizer):
    with pytest.raises(skainet.TemplateError, match="no chat template"):
        ChatFormat(tiny_tokenizer("qwen2")).prompt("Hi")


FOREVER = "{% for a in range(99999) %}{% for b in range(99999) %}BODY{% endfor %}{% endfor %}"
GROW = "{% set n = namespace(v=FIRST) %}" + FOREVER.replace("BODY", "{% set n.v = NEXT %}")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% if %}", "invalid at line 1"),
        ("{{ 1 | nonsense }}", "nonsense"),
        ("{{ ''.__class__ }}", "forbidden attribute"),
        ("{{ messages.append(1) }}", "forbidden attribute"),
        ("{% include 'other' %}", "no loader"),
        ("{{ raise_exception('a\x1b[2Jb') }}", r"a \[2Jb"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurses"),
        ("{{ " + "(" * 5000 + ")" * 5000 + " }}", "recurses"),
        (FOREVER.replace("BODY", ""), "too long"),
        (FOREVER.replace("BODY", "x" * 5000), "writes more"),
        ("{% set a %}" + FOREVER.replace("BODY", "x" * 100) + "{% endset %}", "too long"),
        (GROW.replace("FIRST", "'x'").replace("NEXT", "n.v ~ n.v"), "writes more"),
        (GROW.replace("FIRST", "'x'").replace("NEXT", "n.v + n.v"), "writes more"),
        (GROW.replace("FIRST", "'xx'").replace("NEXT", "n.v.replace('x', n.v)"), "writes more"),
        (GROW.replace("FIRST", "'xx'").replace("NEXT", "n.v.join(n.v)"), "writes more"),
        (GROW.replace("FIRST", "'x' * 9999").replace("NEXT", "[n.v, n.v]"), "writes more"),
        (GROW.replace("FIRST", "3").replace("NEXT", "n.v * n.v"), "too large"),
        ("{{ 'x' * 10**10 }}", "writes more"),
        ("{{ 9**(9**9) }}", "too large"),
        ("{{ 'x' | center(9999999999) }}", "width"),
        ("{{ '%9999999999d' % 1 }}", "width"),
        ("{{ '{:9999999999}'.format(1) }}", "width"),
        ("{# nothing #}", "empty prompt"),
        ("<html>404</html>", "404.*never reads the messages"),
        ("{{ messages }}{{ '\\ud800' }}", "surrogate"),
    ],
    ids=lambda value: value[-30:],
)
def test_faulty_templates(prompt, template, cause):
    with pytest.raises(skainet.TemplateError, match=cause):
        prompt(template, "Hi")


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        ([], {}, "at least one message"),
        (["Hi"], {}, "must be a dict"),
        ([{"role": "user"}], {}, "no content"),
        ([USER | {"role": "end|>"}], {}, "role"),
        ([USER | {"content": 3}], {}, "string or text parts"),
        ([USER | {"content": [{"type": "input_audio"}]}], {}, "only text"),
        ("\udc00", {}, "lone surrogate"),
        ("Hi", {"reasoning": "great"}, "True, False or one of none, minimal"),
        ("Hi", {"continue_final_message": True}, "last message from the assistant"),
        ("Hi", {"tools": [{}]}, "tools\\[0\\]"),
        ("Hi", {"tools": [{"type": "web_search", "name": "f"}]}, "of type 'web_search'"),
        ("Hi", {"tools": [TOOL, TOOL]}, "same name"),
        ("Hi", {"tools": [{"name": "f", "strict": "no"}]}, "true or false"),
        ("Hi", {"tool_choice": "required"}, "no tools"),
        ("Hi", {"tools": [TOOL], "tool_choice": {"function": {"name": "x"}}}, "one of the tools"),
        ("Hi", {"template_kwargs": {"a": json.loads("[" * 99 + "]" * 99)}}, "nested"),
        ("Hi", {"template_kwargs": {"messages": []}}, "template_kwargs"),
    ],
)
def test_bad_arguments(prompt, messages, options, cause):
    with pytest.raises(skainet.ArgumentError, match=cause):
        prompt("qwen2", messages, **options)
