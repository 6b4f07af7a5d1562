"""The formats whose arguments are JSON: Hermes and Qwen, Llama 3, and Mistral."""

import json
import re

from skainet.text.calls.format import JSON, Call, CallFormat, Schemas, json_call
from skainet.text.grammar import Lark
from skainet.text.messages import Json

_GAP = re.compile(r"[\s;]*")


def _object_grammar(lark: Lark, name: str, schema: Json, key: str = "arguments") -> str:
    head = f'{{"name": {json.dumps(name, ensure_ascii=False)}, "{key}": '
    return f'{lark.text(head)} {lark.json(schema)} "}}"'


def _sequence(body: str) -> list[Call]:
    """Calls, or lists of them, one after another."""
    calls: list[Call] = []
    body, at = body.strip(), 0
    while at < len(body):
        value, at = JSON.raw_decode(body, at)
        calls += map(json_call, value if isinstance(value, list) else [value])
        at = gap.end() if (gap := _GAP.match(body, at)) else at
    return calls


class Hermes(CallFormat):
    """<tool_call>{"name": "f", "arguments": {...}}</tool_call>"""

    opener, closer, separator = "<tool_call>", "</tool_call>", "\n"

    def parse(self, body: str, schemas: Schemas) -> list[Call]:
        return _sequence(body)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return f'"\\n" {_object_grammar(lark, name, schema)} "\\n"'


class Llama(CallFormat):
    """{"name": "f", "parameters": {...}} as the whole reply, perhaps after <|python_tag|>"""

    opener, bare_start = "<|python_tag|>", "{"

    def parse(self, body: str, schemas: Schemas) -> list[Call]:
        return _sequence(body)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return _object_grammar(lark, name, schema, "parameters")


class Mistral(CallFormat):
    """[TOOL_CALLS][{"name": "f", "arguments": {...}}, ...]"""

    opener = "[TOOL_CALLS]"

    def parse(self, body: str, schemas: Schemas) -> list[Call]:
        return _sequence(body)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return _object_grammar(lark, name, schema)

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        return f'" "? {lark.bracketed(call, several)}'  # Mistral 7B writes the space, Nemo does not


class MistralArgs(CallFormat):
    """[TOOL_CALLS]f[ARGS]{...}, as Mistral's models have written since 2025"""

    opener, more_markers, separator = "[TOOL_CALLS]", ("[ARGS]", "[CALL_ID]"), ""
    _HEAD = re.compile(r"\s*(?:\[TOOL_CALLS\])?([^\s\[]+)(?:\[CALL_ID\]\w*)?\[ARGS\]\s*")

    def parse(self, body: str, schemas: Schemas) -> list[Call]:
        calls, at = [], 0
        while head := self._HEAD.match(body, at):
            arguments, at = JSON.raw_decode(body, head.end())
            calls.append(json_call({"name": head[1], "arguments": arguments}))
        if body[at:].strip():
            raise ValueError("text follows the calls")
        return calls

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return f"{lark.text(name)} {lark.marker('[ARGS]')} {lark.json(schema)}"
