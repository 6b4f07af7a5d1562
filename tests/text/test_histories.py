import jinja2
import pytest

import needs
import skainet
from skainet.text import ChatFormat
from skainet.text.chat.template import Template
from tiny import chat
from tiny.histories import conversation, words_in

SEEDS = range(16)
WITHOUT_TOOLS = ("smollm3", "deepseek", "gemma2", "phi3")
LOOK = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {}}}
ROLES = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*names, content=None):
    calls = [{"id": f"id-{name}", "function": {"name": name, "arguments": "{}"}} for name in names]
    return said("assistant", content, tool_calls=calls)


def shown(model, messages, **options):
    return model.tokenizer.decode(model.apply_chat_template(messages, **options), special=True)


@pytest.fixture
def reference(family, chat_folder):
    return needs.module("transformers").PreTrainedTokenizerFast.from_pretrained(chat_folder(family))


@pytest.mark.parametrize("case", chat.CONVERSATIONS["histories"], ids=lambda case: case["about"])
def test_known_histories(case, chat_tokenizer):
    tokenizer = chat_tokenizer({"llama3": "llama31"}.get(case["template"], case["template"]))
    text = tokenizer.decode(ChatFormat(tokenizer).prompt(case["messages"], tools=case["tools"]).ids)
    assert [word for word in case["shown"] if word not in text] == []


def test_every_text_reaches_the_prompt(family, chat_tokenizer):
    tokenizer = chat_tokenizer(family)
    chat_format = ChatFormat(tokenizer)
    for seed in SEEDS:
        messages, tools = given = conversation(seed)
        text = tokenizer.decode(chat_format.prompt(messages, tools=tools).ids)
        assert words_in(text) == words_in(given), seed
        assert given == conversation(seed), "the caller's data is not changed"


def test_what_a_template_takes_whole_is_as_in_transformers(family, chat_tokenizer, reference):
    chat_format, n_whole = ChatFormat(chat_tokenizer(family)), 0
    for messages, tools in map(conversation, SEEDS):
        tools = None if family in WITHOUT_TOOLS else tools
        try:
            text = reference.apply_chat_template(
                messages, tools=tools, add_generation_prompt=True, tokenize=False
            )
        except (jinja2.TemplateError, TypeError):
            continue
        if words_in(text) == words_in([messages, tools]):
            n_whole += 1
            expected = reference.encode(text, add_special_tokens=False)
            assert chat_format.prompt(messages, tools=tools).ids == expected
    assert n_whole > 0


@pytest.mark.parametrize("start", ["It is", "It is ", "<b>\n"])
def test_a_continued_message_is_as_in_transformers(family, chat_tokenizer, reference, start):
    messages = [said("user", "Is it?"), said("assistant", start)]
    prompt = ChatFormat(chat_tokenizer(family)).prompt(messages, continue_final_message=True)
    expected = reference.apply_chat_template(
        messages, continue_final_message=True, return_dict=False
    )
    assert prompt.ids == expected


def test_a_continued_reply_goes_on_where_it_stopped(replying):
    model = replying("qwen3", " more.</think>Done")
    messages = [said("user", "Go."), said("assistant", "<think>Some")]
    done = model.chat(messages, continue_final_message=True)
    assert (done.reasoning.strip(), done.text) == ("more.", "Done")


def test_a_continued_reply_keeps_its_first_space(real_model):
    messages = [said("user", "What is the capital of France?"), said("assistant", "The capital is")]
    done = real_model.chat(messages, continue_final_message=True, temperature=0, max_tokens=1)
    assert done.text == " Paris"


@pytest.mark.parametrize("template", ["gemma2", "mistral", "qwen35", "llama3"])
@pytest.mark.parametrize("max_tokens", [0, 1])
def test_a_completions_message_is_accepted_back(replying, template, max_tokens):
    model = replying(template, "<think>Unfinished")
    message = model.chat("FIRST", max_tokens=max_tokens).message
    text = shown(model, [said("user", "FIRST"), message, said("user", "SECOND")])
    assert text.index("FIRST") < text.index("SECOND")


def test_only_the_needed_change_is_made(replying):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No') }}{% endif %}"
    roles = ["system", "user", "user", "assistant", "system", "user"]
    text = shown(replying(refusal + ROLES), list(map(said, roles, "ABCDEF")))
    assert text == "user:A\n\nB;user:C;assistant:D;system:E;user:F;"


def test_split_calls_are_followed_by_their_own_results(replying):
    results = [said("tool", "SNOW", tool_call_id="id-second"), said("tool", "RAIN")]
    text = shown(replying("llama3"), [said("user", "Go."), calling("first", "second"), *results])
    assert sorted(order := ["first", "RAIN", "second", "SNOW"], key=text.index) == order


def test_a_template_without_tools_is_told_what_to_do_with_a_result(replying):
    messages = [said("user", "Go."), calling("look"), said("tool", "RAIN")]
    text = shown(replying(ROLES), messages, tools=[LOOK])
    assert "user:look returned: RAIN\n" in text
    assert "in plain words" in text


def test_a_call_that_was_repeated_in_vain_is_not_made_again(replying):
    model = replying(ROLES, '<tool_call>{"name": "look"}</tool_call>')
    question, attempt = said("user", "Go."), [calling("look"), said("tool", "Error")]

    def reply(*messages):
        return model.chat([question, *messages], tools=[LOOK], max_tokens=3, temperature=0)

    stuck = reply(*attempt, *attempt)
    assert not stuck.tool_calls
    assert not stuck.text.startswith("<")
    assert reply(*attempt).tool_calls
    assert reply(*attempt, question, *attempt).tool_calls
    assert reply(*attempt, calling("look"), said("tool", "RAIN")).tool_calls


def test_a_template_that_reads_only_parts_or_one_message(replying):
    parts = "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %};{% endfor %}"
    messages = [said("user", "A"), said("assistant", "B"), said("user", "C")]
    assert shown(replying(parts), messages) == "A;B;C;"
    last = replying("{{ messages[-1].content }}")
    assert shown(last, messages) == "user: A\n\nassistant: B\n\nuser: C"


@pytest.mark.parametrize(
    "demand",
    [
        "{% for tool in tools %}{% endfor %}",
        "{{ messages[1].reasoning_content + '' if messages[1] }}",
    ],
)
def test_what_a_template_takes_for_granted_is_given(replying, demand):
    messages = [said("user", "A"), said("assistant", "B"), said("user", "C")]
    assert shown(replying(demand + ROLES), messages) == "user:A;assistant:B;user:C;"


def test_a_template_that_shows_no_text_is_an_error(replying):
    with pytest.raises(skainet.TemplateError, match="leaves the text of the messages out"):
        replying("{{ messages | length }}").chat("Go.")


def test_references_that_multiply_are_not_expanded(replying):
    def level(n):
        return {"type": "object", "properties": {k: {"$ref": f"#/$defs/{n + 1}"} for k in "ab"}}

    definitions = {str(n): level(n) for n in range(14)} | {"14": {"description": "DEEPEST"}}
    tool = LOOK | {"parameters": level(-1) | {"$defs": definitions}}
    assert shown(replying("gemma4"), "Go.", tools=[tool]).count("DEEPEST") == 1


def test_a_shape_is_probed_once(replying, monkeypatch):
    model, renderings, render = replying("gemma2"), [], Template.render
    model.apply_chat_template([said("system", "A"), said("user", "B")])
    monkeypatch.setattr(Template, "render", lambda *args: renderings.append(1) or render(*args))
    model.apply_chat_template([said("system", "C"), said("user", "D")])
    assert len(renderings) == 2  # with and without the generation prompt


STRICT = "{% if reasoning_effort not in ['low', 'high'] %}{{ raise_exception('No') }}{% endif %}"


@pytest.mark.parametrize(
    ("check", "options", "expected"),
    [
        ("", {"reasoning": "xhigh"}, "True xhigh"),
        ("", {"reasoning": "none"}, "False "),
        ("", {"reasoning": "low", "template_kwargs": {"reasoning_effort": "own"}}, "True own"),
        (STRICT, {"reasoning": "minimal"}, "True low"),
        (STRICT, {"reasoning": "medium"}, "True high"),
    ],
)
def test_efforts_reach_the_template(replying, check, options, expected):
    model = replying(
        check + "{{ messages[0].content }}{{ enable_thinking }} {{ reasoning_effort }}"
    )
    assert shown(model, "Go.", **options) == "Go." + expected


def test_a_template_in_place_of_the_models_own(replying, tmp_path):
    file = tmp_path / "own.jinja"
    file.write_text("\ufeff" + ROLES + "\r\n", encoding="utf-8", newline="")
    for given in ROLES, file, str(file):
        assert shown(replying("qwen2", chat_template=given), "Go.") == "user:Go.;"
    with pytest.raises(skainet.ArgumentError, match="neither Jinja nor a file"):
        replying("qwen2", chat_template="chatml")


HUGE = "many words " * 300_000
HUGE_CALL = {"function": {"name": "look", "arguments": {"a": HUGE}}}


@pytest.mark.parametrize(
    ("message", "tools"),
    [
        (said("assistant", HUGE), None),
        (said("assistant", "Hm.", reasoning_content=HUGE), None),
        (said("assistant", None, tool_calls=[HUGE_CALL]), None),
        (said("tool", {"a": HUGE}), None),
        (said("user", "Go."), [LOOK | {"description": HUGE}]),
    ],
    ids=["answer", "reasoning", "call", "result", "tool"],
)
def test_a_huge_conversation_is_refused_before_it_is_tokenized(replying, message, tools):
    with pytest.raises(skainet.ContextLengthError, match="characters and well over"):
        replying("qwen3", context=512).chat([said("user", "Go."), message], tools=tools)


def test_a_conversation_is_tokenized_once(replying, record_tokenizing):
    model, seen = replying(ROLES + "{{ add_generation_prompt }}"), record_tokenizing()
    assert len(model.chat_batch([[said("user", "ONCE")]] * 6)) == 6
    assert str(seen).count("ONCE") == 1
