"""A template gets the format that reads its own calls, or else tools as text."""

import pytest

from tiny import chat, tool_support

TEMPLATE = """{{ tools | tojson }}{% for m in messages %}<|role|>{{ m.role }}: {{ m.content }}
{%- if m.tool_calls %}OPEN{% for c in m.tool_calls %}{% set f = c.function %}CALL{% endfor %}CLOSE
{%- endif %}{% endfor %}{% if add_generation_prompt %}<|role|>assistant: {% endif %}"""
NAME, JSON = "{{ f.name }}", "{{ f.arguments | tojson }}"
KEY, VALUE = "{{ k }}", "{{ v if v is string else v | tojson }}"
COMMA = "{{ '' if loop.last else ', ' }}"


def each(parameter):
    return "{% for k, v in f.arguments.items() %}" + parameter + "{% endfor %}"


def template(opener, call, closer):
    return TEMPLATE.replace("CALL", call).replace("OPEN", opener).replace("CLOSE", closer)


DSML_PARAMETER = (
    f'<｜DSML｜parameter name="{KEY}" string="{{{{ (v is string) | tojson }}}}">{VALUE}'
)
KNOWN = {
    "glm": (
        "",
        f"<tool_call>{NAME}"
        + each(f"<arg_key>{KEY}</arg_key><arg_value>{VALUE}</arg_value>")
        + "</tool_call>",
        "",
    ),
    "deepseek-3.1": (
        "<｜tool▁calls▁begin｜>",
        f"<｜tool▁call▁begin｜>{NAME}<｜tool▁sep｜>{JSON}<｜tool▁call▁end｜>",
        "<｜tool▁calls▁end｜>",
    ),
    "deepseek-4": (
        "<｜DSML｜tool_calls>",
        f'<｜DSML｜invoke name="{NAME}">'
        + each(DSML_PARAMETER + "</｜DSML｜parameter>")
        + "</｜DSML｜invoke>",
        "</｜DSML｜tool_calls>",
    ),
    "kimi": (
        "<|tool_calls_section_begin|>",
        f"<|tool_call_begin|>functions.{NAME}:0<|tool_call_argument_begin|>{JSON}<|tool_call_end|>",
        "<|tool_calls_section_end|>",
    ),
    "minicpm": (
        "",
        f'<function name="{NAME}">' + each(f'<param name="{KEY}">{VALUE}</param>') + "</function>",
        "",
    ),
    "apriel": ("<tool_calls>[", "{{ f | tojson }}" + COMMA, "]</tool_calls>"),
}


@pytest.mark.parametrize("name", KNOWN)
def test_calls_are_read_as_the_template_writes_them_and_can_be_forced(name):
    assert tool_support.support(template(*KNOWN[name])) == ("own", [True, True])


@pytest.mark.parametrize(
    "call",
    [
        f"<tool_call>{NAME} with {JSON}</tool_call>",
        f'<act>{{"name": "{NAME}", "parameters": {JSON}}}</act>',
    ],
)
def test_the_sign_of_a_format_is_not_enough(call):
    assert tool_support.support(template("", call, "")) == ("fallback", True)


def test_calls_are_written_for_a_template_that_only_describes_them():
    source = "Use <|tool_call|> followed by a JSON list. " + template("", "", "")
    tokenizer = tool_support.byte_tokenizer(source)
    calls = [("weather", {"city": "Oslo"})]
    chat_format = tool_support.ChatFormat(tokenizer)
    prompt = chat_format.prompt(tool_support.history(calls), tools=tool_support.TOOLS)
    reply = '<|tool_call|>[{"name": "weather", "arguments": {"city": "Oslo"}}]'
    assert reply in tokenizer.decode(prompt.ids, special=True)
    assert tool_support.check_reply(tokenizer, reply, calls)


def test_a_template_that_demands_functions_and_a_date_gets_tools_as_text():
    source = "{{ 'Use ' + functions + datetime }}" + chat.template("phi3")
    assert tool_support.support(source) == ("fallback", True)


@pytest.mark.parametrize(
    ("name", "parameters", "city"),
    [
        (
            "glm",
            "\n<arg_key>city</arg_key>\n<arg_value> </arg_value>.</arg_value>",
            " </arg_value>.",
        ),
        ("glm", "<arg_key>city</arg_key><arg_value>Oslo", None),
        ("glm", "s<arg_key>city</arg_key><arg_value>Oslo</arg_value>", None),
        ("minicpm", '<param name="city"><![CDATA[a<b]]></param>', "a<b"),
    ],
)
def test_a_call_is_delivered_as_meant_or_stays_text(name, parameters, city):
    reply = f"<tool_call>weather{parameters}</tool_call>"
    if name == "minicpm":
        reply = f'<function name="weather">{parameters}</function>'
    tokenizer = tool_support.byte_tokenizer(template(*KNOWN[name]))
    prompt = tool_support.ChatFormat(tokenizer).prompt("Go.", tools=tool_support.TOOLS)
    expected = ([("weather", {"city": city})], "") if city else ([], reply)
    assert tool_support.parsed(tokenizer, prompt, tokenizer.encode(reply)) == expected
