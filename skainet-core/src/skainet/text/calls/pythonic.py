"""LFM2's format: a list of calls in Python's syntax."""

import json
import re

from skainet.text.calls.format import JSON, PYTHON_CONSTANTS, Call, CallFormat, Schemas, json_call
from skainet.text.calls.parameters import parameters_grammar
from skainet.text.grammar import Lark
from skainet.text.messages import Json

_LEXEME = re.compile(
    r"""(?P<json>"(?:[^"\\]|\\.)*+")|'(?P<text>(?:[^'\\]|\\.)*+)'|(?P<unclosed>["'])"""
    r"|(?P<word>[\w.-]++)\s*+(?P<sign>[(=])?|\)",
    re.DOTALL,
)


class Pythonic(CallFormat):
    """<|tool_call_start|>[f(city="Paris", days=2)]<|tool_call_end|>"""

    opener, closer = "<|tool_call_start|>", "<|tool_call_end|>"

    def parse(self, body: str, schemas: Schemas) -> list[Call]:
        calls = JSON.decode(_LEXEME.sub(_as_json, body))
        return list(map(json_call, calls if isinstance(calls, list) else [calls]))

    def ends_in_string(self, body: str) -> bool:
        return any(lexeme["unclosed"] for lexeme in _LEXEME.finditer(body))

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        def parameter(key: str, inner: Json) -> str:
            return f"{lark.text(key + '=')} {lark.json(inner)}"

        return f'{lark.text(name + "(")} {parameters_grammar(lark, schema, parameter, ", ")} ")"'

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        return super().after_opener(lark, lark.bracketed(call, several), several=False)

    def written(self, calls: list[Call]) -> str:
        def call(name: str, arguments: Json) -> str:
            pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in arguments.items())
            return f"{name}({', '.join(pairs)})"

        return f"[{', '.join(call(*each) for each in calls)}]"


def _as_json(lexeme: re.Match[str]) -> str:
    """Rewrites f(a='x') as {"name": "f", "arguments": {"a": "x"}}."""
    if lexeme["unclosed"]:
        raise ValueError("a string is not closed")
    if lexeme["text"] is not None:
        quotes = {"\\'": "'", '"': '\\"'}
        return '"' + re.sub(r'\\.|"', lambda m: quotes.get(m[0], m[0]), lexeme["text"]) + '"'
    if lexeme["sign"] == "(":
        return f'{{"name": "{lexeme["word"]}", "arguments": {{'
    if lexeme["sign"] == "=":
        return f'"{lexeme["word"]}":'
    return "}}" if lexeme[0] == ")" else PYTHON_CONSTANTS.get(lexeme["word"], lexeme[0])
