"""Gemma 4's format: like JSON, with bare keys and a token for the quotes."""

import json
import re

from skainet.text.calls.format import Block, CallFormat, Schemas
from skainet.text.calls.literals import GEMMA_QUOTE, Literals
from skainet.text.calls.parameters import (
    definitions,
    is_free_text,
    keywords,
    parameters_grammar,
    text_choices,
)
from skainet.text.chat.messages import Json
from skainet.text.constraints.grammar import Lark
from skainet.text.replies.scanner import Reading, Scanner

_NAME = re.compile(r"[^\s{(<]*")


class Gemma(CallFormat):
    """<|tool_call>call:f{city:<|"|>Paris<|"|>,days:2}<tool_call|>"""

    opener, closer, separator = "<|tool_call>", "<tool_call|>", ""
    more_markers = (GEMMA_QUOTE,)

    def read(self, scanner: Scanner, block: Block) -> Reading[None]:
        call = block.begin()
        yield from scanner.take("call:")
        yield from scanner.span()
        block.name((yield from scanner.span(_NAME)))
        yield from Literals(scanner).arguments(call.write)

    def starts(self, schemas: Schemas) -> tuple[str, ...]:
        return ("call:",)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return f"{lark.text('call:' + name)} {_object_grammar(lark, schema)}"


def _object_grammar(lark: Lark, schema: Json) -> str:
    def parameter(key: str, inner: Json) -> str:
        name = key if re.fullmatch(r"[\w.-]+", key) else json.dumps(key)
        return f"{lark.text(name + ':')} {_value_grammar(lark, inner)}"

    return f'"{{" {parameters_grammar(lark, schema, parameter, ",")} "}}"'


def _value_grammar(lark: Lark, schema: Json) -> str:
    """In the model's own notation where the schema is simple, else in JSON, which we read too."""
    quote = lark.marker(GEMMA_QUOTE)
    if is_free_text(schema):
        return f"{quote} {lark.until(GEMMA_QUOTE)}"
    if choices := text_choices(schema):
        return f"{quote} ({' | '.join(map(lark.text, choices))}) {quote}"
    if schema.get("type") == "object" and keywords(schema) - {"required"} == {"type", "properties"}:
        return _object_grammar(lark, schema)
    match schema:
        case {"type": "array", "items": dict(items)} if keywords(schema) == {"type", "items"}:
            item = lark.rule(_value_grammar(lark, items | definitions(schema)))
            return f'"[" ({item} ("," {item})*)? "]"'
    return lark.json(schema)
