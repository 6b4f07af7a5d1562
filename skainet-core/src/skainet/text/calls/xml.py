"""The format of Qwen3.5 and Qwen3-Coder, in which only the schema tells a value's type."""

import contextlib
import re
from typing import Any

from skainet.text.calls.format import JSON, PYTHON_CONSTANTS, Call, CallFormat, Schemas
from skainet.text.calls.parameters import is_free_text, parameters_grammar, text_choices
from skainet.text.grammar import Lark
from skainet.text.messages import Json

_END = "</parameter>"
_FUNCTION = re.compile(r"<function=([^>\n]+)>(.*)</function>", re.DOTALL)
_PARAMETER = re.compile(
    r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|\Z))", re.DOTALL
)
_TYPES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


class Xml(CallFormat):
    """<tool_call><function=f><parameter=city>Paris</parameter></function></tool_call>"""

    opener, closer, separator = "<tool_call>", "</tool_call>", "\n"

    def parse(self, body: str, schemas: Schemas) -> list[Call]:
        function = _FUNCTION.fullmatch(body.strip())
        if not function:
            raise ValueError("a call needs a function")
        name, text, at = function[1], function[2].rstrip(), 0
        arguments, properties = {}, schemas.get(name, {}).get("properties")
        while at < len(text):
            if not (parameter := _PARAMETER.match(text, at)):
                raise ValueError("a function holds only parameters")
            schema = properties.get(parameter[1]) if isinstance(properties, dict) else None
            arguments[parameter[1]] = _value(
                parameter[2], schema if isinstance(schema, dict) else {}
            )
            at = parameter.end()
        return [(name, arguments)]

    def ends_in_string(self, body: str) -> bool:
        return body.rfind("<parameter=") > body.rfind(_END)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        def parameter(key: str, inner: Json) -> str:
            head = lark.text(f"<parameter={key}>\n")
            if is_free_text(inner):
                return f'{head} {lark.until(_END)} "\\n"'
            value = " | ".join(map(lark.text, text_choices(inner))) or lark.json(inner)
            return f'{head} ({value}) "\\n{_END}\\n"'

        head = lark.text(f"\n<function={name}>\n")
        return f'{head} {parameters_grammar(lark, schema, parameter)} "</function>\\n"'


def _value(text: str, schema: Json) -> Any:
    """A string stands bare. Anything else, and a string that a grammar constrained, is JSON."""
    if is_free_text(schema) or text in text_choices(schema):
        return text
    with contextlib.suppress(ValueError):
        value = JSON.decode(PYTHON_CONSTANTS.get(text.strip(), text))
        types = _allowed_types(schema)
        if "string" not in types or types & _TYPES[type(value)]:
            return value
    return text


def _allowed_types(schema: Any) -> set[str]:
    """Those that a schema names; all of them where it leaves the type open."""
    match schema:
        case {"type": str(name)}:
            return {name}
        case {"type": list(names)}:
            return set(map(str, names))
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return set().union(*map(_allowed_types, options))
    return set().union(*_TYPES.values())
