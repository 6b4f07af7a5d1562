"""The formats whose arguments are JSON: Hermes and Qwen, Llama 3, and Mistral."""

import re

from skainet.text.calls.format import Block, Call, CallFormat, Schemas
from skainet.text.calls.literals import WORD, Literals
from skainet.text.chat.messages import Json, json_text
from skainet.text.constraints.grammar import Lark
from skainet.text.replies.scanner import SPACES, Reading, Scanner

_GAP = re.compile(r"[\s;,]*")
_NAME = re.compile(r"[^\s\[{]*")
_OF_ARGUMENTS = ("arguments", "parameters", "args")


def read_json_calls(scanner: Scanner, block: Block) -> Reading[None]:
    """Objects like {"name": ..., "arguments": ...}, in a list or one after another."""

    def read_call(_: int = 0) -> Reading[None]:
        call = block.begin()
        yield from _read_fields(scanner, block)
        if not call.parts and block.has_opener:  # without one, {"name": "f"} may be any data
            call.write("{}")

    if (yield from scanner.take("[")):
        yield from Literals(scanner).each(read_call, "]")
        return
    yield from read_call()
    while (yield from scanner.sees("{", after=_GAP)):
        yield from scanner.span(_GAP)
        yield from read_call()


def _read_fields(scanner: Scanner, block: Block, *, may_nest: bool = True) -> Reading[None]:
    literals, call = Literals(scanner), block.calls[-1]

    def field(_: int) -> Reading[None]:
        yield from scanner.span()
        quote = yield from scanner.take('"', "'")
        key = yield from scanner.span(WORD)
        if quote:
            yield from scanner.expect(quote)
        yield from scanner.expect(":")
        if key in _OF_ARGUMENTS and not call.parts:
            yield from literals.arguments(call.write)
        elif key == "function" and may_nest and (yield from scanner.sees("{", after=SPACES)):
            yield from _read_fields(scanner, block, may_nest=False)  # as in OpenAI's API
        elif key in ("name", "function"):
            block.name((yield from literals.text()))
        elif key in ("type", "id"):
            yield from literals.value(lambda _: None)
        else:
            raise ValueError("a call has only a name and arguments")

    yield from scanner.expect("{")
    yield from literals.each(field, "}")


def _object_grammar(lark: Lark, name: str, schema: Json, key: str = "arguments") -> str:
    head = f'{{"name": {json_text(name)}, "{key}": '
    return f'{lark.text(head)} {lark.json(schema)} "}}"'


class _JsonFormat(CallFormat):
    def read(self, scanner: Scanner, block: Block) -> Reading[None]:
        return read_json_calls(scanner, block)

    def starts(self, schemas: Schemas) -> tuple[str, ...]:
        return "{", "["


class Hermes(_JsonFormat):
    """<tool_call>{"name": "f", "arguments": {...}}</tool_call>"""

    opener, closer, separator = "<tool_call>", "</tool_call>", "\n"

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return f'"\\n" {_object_grammar(lark, name, schema)} "\\n"'


class Llama(_JsonFormat):
    """{"name": "f", "parameters": {...}} as the whole reply, perhaps after <|python_tag|>"""

    opener, bare_start = "<|python_tag|>", "{"

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return _object_grammar(lark, name, schema, "parameters")


class Mistral(_JsonFormat):
    """[TOOL_CALLS][{"name": "f", "arguments": {...}}, ...]"""

    opener = "[TOOL_CALLS]"

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return _object_grammar(lark, name, schema)

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        return f'" "? {lark.bracketed(call, several)}'  # Mistral 7B writes the space, Nemo does not


class JsonList(_JsonFormat):
    """<tool_calls>[{"name": "f", "arguments": {...}}, ...]</tool_calls>, or in other markers"""

    def __init__(self, opener: str, closer: str | None = None) -> None:
        self.opener, self.closer = opener, closer

    def written(self, calls: list[Call]) -> str:
        objects = [{"name": name, "arguments": arguments} for name, arguments in calls]
        return json_text(objects)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return _object_grammar(lark, name, schema)

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        return super().after_opener(lark, lark.bracketed(call, several), several)


class JsonLines(_JsonFormat):
    """<tool_calls>, then {"name": "f", "arguments": {...}} on each line, then </tool_calls>"""

    opener, closer = "<tool_calls>", "</tool_calls>"

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return f'{_object_grammar(lark, name, schema)} "\\n"'

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        return super().after_opener(lark, f'"\\n" {call}{"+" if several else ""}', several)


class MistralArgs(CallFormat):
    """[TOOL_CALLS]f[ARGS]{...}, as Mistral's models have written since 2025"""

    opener, more_markers, separator = "[TOOL_CALLS]", ("[ARGS]", "[CALL_ID]"), ""

    def read(self, scanner: Scanner, block: Block) -> Reading[None]:
        yield from scanner.span()
        if not (name := (yield from scanner.span(_NAME))):
            return (yield from read_json_calls(scanner, block))
        call = block.begin()
        block.name(name)
        if (yield from scanner.take("[CALL_ID]")):
            yield from scanner.span(WORD)
        yield from scanner.take("[ARGS]")
        yield from Literals(scanner).arguments(call.write)

    def starts(self, schemas: Schemas) -> tuple[str, ...]:
        return tuple(f"{name}[ARGS]" for name in schemas)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        return f"{lark.text(name)} {lark.marker('[ARGS]')} {lark.json(schema)}"
