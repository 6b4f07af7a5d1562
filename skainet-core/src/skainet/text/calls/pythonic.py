"""LFM2's format: a list of calls in Python's syntax."""

import re

from skainet.text.calls.format import Block, Call, CallFormat, Schemas
from skainet.text.calls.json_calls import read_json_calls
from skainet.text.calls.literals import WORD, Literals
from skainet.text.calls.parameters import parameters_grammar
from skainet.text.chat.messages import Json, json_text
from skainet.text.constraints.grammar import Lark
from skainet.text.replies.scanner import SPACES, Reading, Scanner

_BEFORE_A_CALL = re.compile(r"[\s\[]*")


class Pythonic(CallFormat):
    """<|tool_call_start|>[f(city="Paris", days=2)]<|tool_call_end|>"""

    opener, closer = "<|tool_call_start|>", "<|tool_call_end|>"

    def read(self, scanner: Scanner, block: Block) -> Reading[None]:
        literals = Literals(scanner, is_python=True)

        def read_call(_: int = 0) -> Reading[None]:
            call = block.begin()
            yield from scanner.span()
            block.name((yield from scanner.span(WORD)))
            if not (yield from scanner.sees("(", after=SPACES)):
                raise ValueError("a call needs brackets")
            yield from literals.arguments(call.write)

        if (run := (yield from scanner.look(_BEFORE_A_CALL))).count("[") > 1:
            yield from scanner.read(run.rindex("["))  # or the run would be read again from each
            raise ValueError("only the last bracket can open a list of calls")
        if (yield from scanner.sees("{", after=_BEFORE_A_CALL)):
            yield from read_json_calls(scanner, block)
        elif (yield from scanner.take("[")):
            yield from literals.each(read_call, "]")
        else:
            yield from read_call()

    def starts(self, schemas: Schemas) -> tuple[str, ...]:
        return ("[",)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        def parameter(key: str, inner: Json) -> str:
            return f"{lark.text(key + '=')} {lark.json(inner)}"

        return f'{lark.text(name + "(")} {parameters_grammar(lark, schema, parameter, ", ")} ")"'

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        return super().after_opener(lark, lark.bracketed(call, several), several=False)

    def written(self, calls: list[Call]) -> str:
        def call(name: str, arguments: Json) -> str:
            pairs = (f"{k}={json_text(v)}" for k, v in arguments.items())
            return f"{name}({', '.join(pairs)})"

        return f"[{', '.join(call(*each) for each in calls)}]"
