"""The calls of gpt-oss: a message whose header names a function as its recipient."""

import re

from skainet.text.calls.format import Block, CallFormat, Schemas
from skainet.text.calls.literals import Literals
from skainet.text.chat.messages import Json
from skainet.text.constraints.grammar import Lark
from skainet.text.replies.scanner import Reading, Scanner

_WORD = re.compile(r"[^\s<]*")
_PARTS_OF_HEADER = ("<|channel|>", "<|constrain|>", "commentary", "analysis", "json", "code")


class Harmony(CallFormat):
    """<|channel|>commentary to=functions.f <|constrain|>json<|message|>{...}<|call|>

    The recipient may also come before the channel. <|call|> ends the reply, so only a model that
    closes a call with <|end|> can make another, and a grammar allows one.
    """

    opener, closer, more_closers = "to=functions.", "<|call|>", ("<|end|>",)

    def read(self, scanner: Scanner, block: Block) -> Reading[None]:
        call = block.begin()
        block.name((yield from scanner.span(_WORD)))
        while (yield from scanner.take(*_PARTS_OF_HEADER)):
            pass
        yield from scanner.expect("<|message|>")
        yield from Literals(scanner).arguments(call.write)

    def starts(self, schemas: Schemas) -> tuple[str, ...]:
        return tuple(f"{name} <|constrain|>" for name in schemas)

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        recipient = lark.text(f" {self.opener}{name}")
        channel = f'{lark.marker("<|channel|>")} "commentary"'
        kind = f'(" " {lark.marker("<|constrain|>")}? "json")?'
        header = f"({channel} {recipient} | {recipient} {channel}) {kind}"
        return f"{header} {lark.marker('<|message|>')} {lark.json(schema)}"

    def grammar(self, lark: Lark, schemas: Schemas, *, several: bool) -> str:
        return self._valid_calls(lark, schemas, several)

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        return call
