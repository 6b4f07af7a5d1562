"""The format of Qwen3.5 and Qwen3-Coder, in which only the schema tells a value's type."""

import re
from functools import partial

from skainet.text.calls.bare_values import read_argument
from skainet.text.calls.format import Block, CallFormat, Schemas
from skainet.text.calls.json_calls import read_json_calls
from skainet.text.calls.literals import Members
from skainet.text.calls.parameters import is_free_text, parameters_grammar, text_choices
from skainet.text.chat.messages import Json
from skainet.text.constraints import schema_parts
from skainet.text.constraints.grammar import Lark
from skainet.text.replies.scanner import SPACES, Reading, Scanner, Write

_START, _END = "<parameter=", "</parameter>"
_FUNCTION, _FUNCTION_END, _CLOSER = "<function=", "</function>", "</tool_call>"
_MARKERS = (_END, "\n" + _END, _START, "\n" + _START)
_NAME = re.compile(r"[^<>\n]*")


class Xml(CallFormat):
    """<tool_call><function=f><parameter=city>Paris</parameter></function></tool_call>"""

    opener, closer, separator = "<tool_call>", _CLOSER, "\n"

    def read(self, scanner: Scanner, block: Block) -> Reading[None]:
        if not (yield from scanner.sees(_FUNCTION, after=SPACES)):
            yield from read_json_calls(scanner, block)  # as earlier models of the family wrote
        while (yield from scanner.take(_FUNCTION)):
            yield from _read_function(scanner, block)

    def starts(self, schemas: Schemas) -> tuple[str, ...]:
        return (_FUNCTION,)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        def parameter(key: str, inner: Json) -> str:
            head = lark.text(f"<parameter={key}>\n")
            if is_free_text(inner):
                return f'{head} {lark.until(_END)} "\\n"'
            value = " | ".join(map(lark.text, text_choices(inner))) or lark.json(inner)
            return f'{head} ({value}) "\\n{_END}\\n"'

        head = lark.text(f"\n<function={name}>\n")
        return f'{head} {parameters_grammar(lark, schema, parameter)} "</function>\\n"'


def _read_function(scanner: Scanner, block: Block) -> Reading[None]:
    call = block.begin()
    root = block.schemas[block.name((yield from _read_name(scanner))).name]
    members, listed = Members(call.write), schema_parts.properties(root)
    while (yield from scanner.take(_START)):
        members.add(key := (yield from _read_name(scanner)))
        yield from read_argument(block, key, partial(_read_value, scanner, listed))
    if not (yield from scanner.sees(_CLOSER, after=SPACES)):
        yield from scanner.expect(_FUNCTION_END)
    members.close()


def _read_name(scanner: Scanner) -> Reading[str]:
    name = yield from scanner.span(_NAME)
    yield from scanner.expect(">")
    return name.strip().strip("\"'")


def _read_value(scanner: Scanner, listed: Json, write: Write) -> Reading[None]:
    """A value and its closing tag. Tags that cannot be the call's own are part of the value."""
    if not (yield from scanner.sees("\n" + _START)):
        yield from scanner.take("\n", after=None)
    while marker := (yield from scanner.until(_MARKERS, write)):
        yield from scanner.read(len(marker))
        if marker.endswith(_END):
            if (yield from scanner.sees(_START, _FUNCTION_END, _CLOSER, after=SPACES)):
                return
        elif marker != _START or not listed or (yield from scanner.look(_NAME)) in listed:
            break  # the next parameter has begun, or the value quotes one: nobody can tell
        write(marker)
    raise ValueError("a parameter is not closed")
