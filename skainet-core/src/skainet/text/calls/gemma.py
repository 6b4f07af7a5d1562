"""Gemma 4's format: like JSON, with bare keys and a token for the quotes."""

import json
import re

from skainet.text.calls.format import JSON, PYTHON_CONSTANTS, Call, CallFormat, Schemas
from skainet.text.calls.parameters import (
    definitions,
    is_free_text,
    keywords,
    parameters_grammar,
    text_choices,
)
from skainet.text.grammar import Lark
from skainet.text.messages import Json

_QUOTE = '<|"|>'
_HEAD = re.compile(r"\s*call:([^\s{]+)\s*(?=\{)")
_LEXEME = re.compile(
    r'<\|"\|>(?P<text>.*?)<\|"\|>|(?P<json>"(?:[^"\\]|\\.)*+")|(?P<unclosed><\|"\|>|")'
    r'|(?P<bare>(?:(?!<\|"\|>)[^{}\[\],:"])++)(?P<colon>:)?',
    re.DOTALL,
)


class Gemma(CallFormat):
    """<|tool_call>call:f{city:<|"|>Paris<|"|>,days:2}<tool_call|>"""

    opener, closer, more_markers, separator = "<|tool_call>", "<tool_call|>", (_QUOTE,), ""

    def parse(self, body: str, schemas: Schemas) -> list[Call]:
        head = _HEAD.match(body)
        if not head:
            raise ValueError("a call needs a name")
        return [(head[1], JSON.decode(_LEXEME.sub(_as_json, body[head.end() :])))]

    def ends_in_string(self, body: str) -> bool:
        return any(lexeme["unclosed"] for lexeme in _LEXEME.finditer(body))

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return f"{lark.text('call:' + name)} {_object_grammar(lark, schema)}"


def _as_json(lexeme: re.Match[str]) -> str:
    if lexeme["unclosed"]:
        raise ValueError("a string is not closed")
    if lexeme["text"] is not None:
        return json.dumps(lexeme["text"])
    if lexeme["colon"] and lexeme["bare"].strip():
        return json.dumps(lexeme["bare"].strip()) + ":"
    return PYTHON_CONSTANTS.get(lexeme[0].strip(), lexeme[0])


def _object_grammar(lark: Lark, schema: Json) -> str:
    def parameter(key: str, inner: Json) -> str:
        name = key if re.fullmatch(r"[\w.-]+", key) else json.dumps(key)
        return f"{lark.text(name + ':')} {_value_grammar(lark, inner)}"

    return f'"{{" {parameters_grammar(lark, schema, parameter, ",")} "}}"'


def _value_grammar(lark: Lark, schema: Json) -> str:
    """In the model's own notation where the schema is simple, else in JSON, which we read too."""
    quote = lark.marker(_QUOTE)
    if is_free_text(schema):
        return f"{quote} {lark.until(_QUOTE)}"
    if choices := text_choices(schema):
        return f"{quote} ({' | '.join(map(lark.text, choices))}) {quote}"
    if schema.get("type") == "object" and keywords(schema) - {"required"} == {"type", "properties"}:
        return _object_grammar(lark, schema)
    match schema:
        case {"type": "array", "items": dict(items)} if keywords(schema) == {"type", "items"}:
            item = lark.rule(_value_grammar(lark, items | definitions(schema)))
            return f'"[" ({item} ("," {item})*)? "]"'
    return lark.json(schema)
