"""Formats that are told by a pattern: fixed text around the name and the arguments."""

import re
from dataclasses import dataclass
from functools import partial

from skainet.text.calls.bare_values import is_written_bare, read_argument, read_parsed, read_string
from skainet.text.calls.format import Block, CallFormat, Schemas
from skainet.text.calls.literals import Literals, Members, parse_literal
from skainet.text.calls.parameters import is_free_text, parameters_grammar, text_choices
from skainet.text.chat.messages import Json, json_text
from skainet.text.constraints.grammar import Lark
from skainet.text.replies.scanner import SPACES, Reading, Scanner, Write

_FIELD = re.compile(r"(\$[a-z_]+)")
_ID = r"[a-zA-Z0-9_\-]"
_KEY = re.compile(r'[^<>"\n]*')


@dataclass(eq=False)
class Patterned(CallFormat):
    """A format given as patterns. A line break in one stands for any white space, or none."""

    opener: str
    call: str
    """Has `$name`, perhaps an `$id`, and `$json` or `$parameters` for the arguments."""
    closer: str | None
    between: str | None = None
    """What parts the calls after one opener, if there can be several."""
    separator: str | None = None
    parameter: str = ""
    """Has `$key` and `$value`, and perhaps `$is_string`. Only a string is not written as JSON."""
    brackets: tuple[str, str] = ("", "")
    """What comes before the first call and after the last."""
    quotes: tuple[str, str] | None = None
    """What a value may be wrapped in."""

    def __post_init__(self) -> None:
        self.more_markers = (self.call, self.parameter)
        self._head, _, self._tail = self.parameter.partition("$value")
        ending = _words(self.call.partition("$parameters")[2]) or _words(self.closer or "")
        self._after_value = (*_words(self.parameter)[:1], *ending[:1])

    def starts(self, schemas: Schemas) -> tuple[str, ...]:
        return ()

    def read(self, scanner: Scanner, block: Block) -> Reading[None]:
        yield from _expect(scanner, self.brackets[0])
        yield from self._read_call(scanner, block)
        while self.between is not None and (
            yield from scanner.sees(_words(self.between + self.call)[0], after=SPACES)
        ):
            yield from _expect(scanner, self.between)
            yield from self._read_call(scanner, block)
        yield from _expect(scanner, self.brackets[1])

    def _read_call(self, scanner: Scanner, block: Block) -> Reading[None]:
        call = block.begin()
        for piece in _FIELD.split(self.call):
            if piece == "$name":
                names = sorted(block.schemas, key=len, reverse=True)
                block.name((yield from scanner.expect(*names)))
            elif piece == "$id":
                yield from scanner.span(re.compile(f"{_ID}*"))
            elif piece == "$json":
                yield from Literals(scanner).arguments(call.write)
            elif piece == "$parameters":
                members = Members(call.write)
                while (yield from scanner.sees(_words(self.parameter)[0], after=SPACES)):
                    yield from self._read_parameter(scanner, block, members)
                members.close()
            else:
                yield from _expect(scanner, piece)

    def _read_parameter(self, scanner: Scanner, block: Block, members: Members) -> Reading[None]:
        key, is_string, write = "", "", block.calls[-1].write
        for piece in _FIELD.split(self._head):
            if piece == "$key":
                members.add(key := (yield from scanner.span(_KEY)).strip())
            elif piece == "$is_string":
                is_string = yield from scanner.expect("true", "false")
            else:
                yield from _expect(scanner, piece)
        read = partial(self._read_value, scanner)
        if is_string == "true":
            yield from read_string(read, write)
        elif is_string == "false":
            yield from read_parsed(read, parse_literal, write)
        else:
            yield from read_argument(block, key, read)

    def _read_value(self, scanner: Scanner, write: Write) -> Reading[None]:
        """A value and its closing tag. A tag that the call does not go on after is text."""
        if self.quotes and (yield from scanner.take(self.quotes[0], after=None)):
            yield from scanner.until((self.quotes[1],), write)
            yield from scanner.expect(self.quotes[1])
        while end := (yield from scanner.until((self._tail,), write)):
            yield from scanner.read(len(end))
            if (yield from scanner.sees(*self._after_value, after=SPACES)):
                return
            write(end)
        raise ValueError("a parameter is not closed")

    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        fields = {"$name": lark.text(name), "$id": f"/{_ID}{{1,40}}/"}
        if self.parameter:
            parameter = partial(self._parameter_grammar, lark)
            fields["$parameters"] = parameters_grammar(lark, schema, parameter)
        else:
            fields["$json"] = lark.json(schema)
        return _grammar(lark, self.call, fields)

    def _parameter_grammar(self, lark: Lark, key: str, schema: Json) -> str:
        fields = {
            "$key": lark.text(key),
            "$is_string": lark.text(json_text(is_written_bare(schema))),
        }
        head = _grammar(lark, self._head, fields)
        if is_free_text(schema):
            return f"{head} {lark.until(self._tail)}"
        value = " | ".join(map(lark.text, text_choices(schema))) or lark.json(schema)
        return f"{head} ({value}) {lark.marker(self._tail)}"

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        if several and self.between is not None:
            call = f"{call} ({_grammar(lark, self.between, {})} {call})*"
        before, after = (_grammar(lark, bracket, {}) for bracket in self.brackets)
        return super().after_opener(lark, f"{before} {call} {after}", several)


def _words(pattern: str) -> list[str]:
    """The runs of fixed text in a pattern."""
    return _FIELD.sub(" ", pattern).split()


def _expect(scanner: Scanner, text: str) -> Reading[None]:
    for word in text.split():
        yield from scanner.expect(word)


def _grammar(lark: Lark, pattern: str, fields: dict[str, str]) -> str:
    expressions = fields | {"\n": r"/\n[ \n]{0,4}/?"}
    pieces = filter(None, re.split(f"{_FIELD.pattern}|(\n)", pattern))
    return " ".join(expressions.get(piece) or lark.marker(piece) for piece in pieces)
