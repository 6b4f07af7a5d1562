"""Formats that count only if a template writes them, each under a sign of it."""

from skainet.text.calls.format import CallFormat
from skainet.text.calls.json_calls import JsonLines, JsonList
from skainet.text.calls.patterned import Patterned

_OBJECT = '{"name": "$name", "arguments": $json}'


def _keys_and_values(tag: str) -> str:
    return f"\n<arg_key{tag}>$key</arg_key{tag}>\n<arg_value{tag}>$value</arg_value{tag}>"


def _invocations(block: str, prefix: str = "", attribute: str = "") -> Patterned:
    return Patterned(
        f"<{block}>",
        f'\n<{prefix}invoke name="$name">$parameters\n</{prefix}invoke>',
        f"</{block}>",
        between="",
        parameter=f'\n<{prefix}parameter name="$key"{attribute}>$value</{prefix}parameter>',
        brackets=("", "\n"),
    )


def _dsml(block: str) -> Patterned:
    return _invocations(f"｜DSML｜{block}", "｜DSML｜", ' string="$is_string"')


PATTERNS: dict[str, CallFormat] = {
    # GLM, Ling, Laguna
    "<arg_key>": Patterned(
        "<tool_call>",
        "$name$parameters\n",
        "</tool_call>",
        separator="\n",
        parameter=_keys_and_values(""),
    ),
    # Hunyuan 3
    "<tool_sep:opensource>": Patterned(
        "<tool_calls:opensource>",
        "\n<tool_call:opensource>$name<tool_sep:opensource>$parameters\n</tool_call:opensource>",
        "</tool_calls:opensource>",
        between="",
        parameter=_keys_and_values(":opensource"),
        brackets=("", "\n"),
    ),
    # DeepSeek V3.2 and V4
    "<｜DSML｜function_calls>": _dsml("function_calls"),
    "<｜DSML｜tool_calls>": _dsml("tool_calls"),
    # DeepSeek V3.1, with a template that lists the tools
    "<｜tool▁sep｜>": Patterned(
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$json<｜tool▁call▁end｜>",
        "<｜tool▁calls▁end｜>",
        between="",
    ),
    # MiniMax M2
    "<minimax:tool_call>": _invocations("minimax:tool_call"),
    # Seed-OSS
    "<seed:tool_call>": Patterned(
        "<seed:tool_call>",
        "\n<function=$name>$parameters\n</function>\n",
        "</seed:tool_call>",
        separator="\n",
        parameter="\n<parameter=$key>$value</parameter>",
    ),
    # Kimi K2
    "<|tool_calls_section_begin|>": Patterned(
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>functions.$name:$id<|tool_call_argument_begin|>$json<|tool_call_end|>",
        "<|tool_calls_section_end|>",
        between="",
    ),
    # Command R7B and later
    "<|START_ACTION|>": Patterned(
        "<|START_ACTION|>",
        '\n{"tool_call_id": "$id", "tool_name": "$name", "parameters": $json}',
        "<|END_ACTION|>",
        between=",",
        brackets=("[", "\n]"),
    ),
    # Apertus
    "<|tools_prefix|>": Patterned(
        "<|tools_prefix|>", '{"$name": $json}', "<|tools_suffix|>", ", ", brackets=("[", "]")
    ),
    # Apriel
    "<tool_calls>[": JsonList("<tool_calls>", "</tool_calls>"),
    # Nemotron Nano 2
    "<TOOLCALL>": JsonList("<TOOLCALL>", "</TOOLCALL>"),
    # MiniMax M1
    "<tool_calls>\n": JsonLines(),
    # GigaChat 3.1
    "<|function_call|>": Patterned("<|function_call|>", _OBJECT, None),
    # Solar
    "<|tool_call:begin|>": Patterned(
        "<|tool_calls|>",
        "<|tool_call:begin|>$id<|tool_call:name|>$name<|tool_call:args|>$json<|tool_call:end|>",
        None,
        between="",
    ),
    # MiniCPM5
    '<param name="': Patterned(
        "<function",
        ' name="$name">$parameters',
        "</function>",
        separator="\n",
        parameter='<param name="$key">$value</param>',
        quotes=("<![CDATA[", "]]>"),
    ),
    # Functionary 3.1
    "</function>": Patterned("<function=", "$name>$json", "</function>", separator=""),
}
