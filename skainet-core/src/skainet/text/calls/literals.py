"""Reads a value as JSON, Python or Gemma spells it, and writes it as `json.dumps` would.

What has no single meaning raises `ValueError`.
"""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from skainet.text.chat.messages import json_text
from skainet.text.replies.scanner import SPACES, Reading, Scanner, Write

GEMMA_QUOTE = '<|"|>'
WORD = re.compile(r"[\w.+$@-]*")
_DEEPEST = 56  # with the message around them, arguments must fit a history's limit
_QUOTES = (GEMMA_QUOTE, '"""', "'''", '"', "'", 'r"""', "r'''", 'r"', "r'", "“")
_BARE_KEY = re.compile(r"""[^:=,{}\[\]()<>"'\n]*""")
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_CONSTANTS = {spell(value): value for value in (True, False, None) for spell in (json.dumps, repr)}
_LETTER_ESCAPES = dict(zip("bfnrt\\", "\b\f\n\r\t\\", strict=True))
_PYTHON_ESCAPES = {"a": "\a", "v": "\v", "\n": ""}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_OCTAL = "01234567"
_CHARACTER_NAME = re.compile(r"[\w -]*")


def inside_string(write: Write) -> Write:
    """A writer of text, for use between the quotes of a JSON string."""
    return lambda text: write(json_text(text)[1:-1])


def parse_literal(text: str) -> Any:
    """The value that the whole of `text` spells."""
    scanner, parts = Scanner.of_whole(text), list[str]()

    def read() -> Reading[None]:
        yield from Literals(scanner).value(parts.append)
        if not (yield from scanner.sees_end()):
            raise ValueError("text follows the value")

    next(read(), None)
    return json.loads("".join(parts))


class Members:
    """Writes the keys of one JSON object, and the punctuation around its values."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._keys: set[str] = set()
        write("{")

    def add(self, key: str) -> None:
        if key in self._keys:
            raise ValueError(f"{key} is given twice")
        self._write(f"{', ' if self._keys else ''}{json_text(key)}: ")
        self._keys.add(key)

    def close(self) -> None:
        self._write("}")


@dataclass(frozen=True)
class Literals:
    """Reads values from a scanner."""

    scanner: Scanner
    is_python: bool = False
    """Whether double-quoted strings have Python's escapes too, as single-quoted ones always do."""

    def value(self, write: Write, depth: int = 0) -> Reading[None]:
        if depth > _DEEPEST:
            raise ValueError("the value is nested too deeply")
        bracket = yield from self.scanner.take(*_CLOSERS)
        if bracket == "{":
            yield from self.members("}", write, depth)
        elif bracket:
            yield from self._items(_CLOSERS[bracket], write, depth)
        elif quote := (yield from self.scanner.take(*_QUOTES)):
            write('"')
            yield from self._string(quote, inside_string(write))
            write('"')
        else:
            yield from self.scanner.span()
            write(json_text(_scalar((yield from self.scanner.span(WORD)))))

    def arguments(self, write: Write) -> Reading[None]:
        """An object in curly or round brackets, or a string that holds one."""
        if bracket := (yield from self.scanner.take("{", "(")):
            is_wrapped = bracket == "(" and (yield from self.scanner.take("{"))
            yield from self.members("}" if is_wrapped else _CLOSERS[bracket], write)
            if is_wrapped:
                yield from self.scanner.expect(")")
            return
        text = "" if (yield from self.scanner.take("null", "None")) else (yield from self.text())
        arguments = parse_literal(text or "{}")
        if not isinstance(arguments, dict):
            raise ValueError("arguments must be an object")
        write(json_text(arguments))

    def members(self, closer: str, write: Write, depth: int = 0) -> Reading[None]:
        """Keys with their values, and the closing bracket."""
        members = Members(write)

        def member(_: int) -> Reading[None]:
            if (yield from self.scanner.sees(*_QUOTES, after=SPACES)):
                key = yield from self.text()
            else:
                yield from self.scanner.span()
                if not (key := (yield from self.scanner.span(_BARE_KEY)).strip()):
                    raise ValueError("a value has no key")
            yield from self.scanner.expect(":", "=")
            members.add(key)
            yield from self.value(write, depth + 1)

        yield from self.each(member, closer)
        members.close()

    def each(self, read: Callable[[int], Reading[None]], closer: str) -> Reading[int]:
        """Call `read` for each entry of a list up to `closer`. Returns the number of commas."""
        count = 0
        while not (yield from self.scanner.take(closer)):
            yield from read(count)
            if (yield from self.scanner.expect(",", closer)) == closer:
                break
            count += 1
        return count

    def text(self) -> Reading[str]:
        """A string in quotes."""
        parts: list[str] = []
        yield from self._string((yield from self.scanner.expect(*_QUOTES)), parts.append)
        return "".join(parts)

    def _items(self, closer: str, write: Write, depth: int) -> Reading[None]:
        def item(index: int) -> Reading[None]:
            write(", " if index else "")
            yield from self.value(write, depth + 1)

        write("[")
        is_empty = yield from self.scanner.sees(closer, after=SPACES)
        if not (yield from self.each(item, closer)) and closer == ")" and not is_empty:
            raise ValueError("one value in round brackets may or may not be a list")
        write("]")

    def _string(self, quote: str, write: Write) -> Reading[None]:
        """The rest of a string that began with `quote`."""
        scanner, end = self.scanner, quote.removeprefix("r").replace("“", "”")
        markers = (end,) if quote == GEMMA_QUOTE else (end, "\\")
        has_escaped = has_kept = False
        while (marker := (yield from scanner.until(markers, write))) == "\\":
            letter = (yield from scanner.read(2))[1:]
            meaning = None if quote[0] == "r" else (yield from self._escape(letter, quote))
            has_kept |= meaning is None
            has_escaped |= meaning is not None and letter in _LETTER_ESCAPES
            if has_kept and has_escaped and self._is_json(quote):
                raise ValueError(r"in a string like C:\temp\docs, \t may or may not be a tab")
            write("\\" + letter if meaning is None else meaning)
        if not marker:
            raise ValueError("a string is not closed")
        yield from scanner.read(len(end))

    def _is_json(self, quote: str) -> bool:
        return quote == '"' and not self.is_python

    def _escape(self, letter: str, quote: str) -> Reading[str | None]:
        """What a backslash and `letter` begin; None if they stand for themselves."""
        if letter in ('"', "'") or (letter == "/" and quote == '"'):
            return letter
        if letter in _LETTER_ESCAPES:
            return _LETTER_ESCAPES[letter]
        if letter != "u" and self._is_json(quote):
            return None
        if letter in _HEX_DIGITS:
            return (yield from self._character(letter))
        if letter and letter in _OCTAL:
            while len(letter) < 3 and (
                digit := (yield from self.scanner.take(*_OCTAL, after=None))
            ):
                letter += digit
            return chr(int(letter, 8))
        if letter == "N" and (yield from self.scanner.take("{", after=None)):
            name = yield from self.scanner.span(_CHARACTER_NAME)
            yield from self.scanner.expect("}")
            try:
                return unicodedata.lookup(name)
            except KeyError:
                raise ValueError("no character has that name") from None
        return _PYTHON_ESCAPES.get(letter)

    def _character(self, letter: str) -> Reading[str]:
        """A character by its hexadecimal code, or by those of two surrogates."""
        code = "\\" + letter + (yield from self.scanner.read(_HEX_DIGITS[letter]))
        is_first_half = re.match(r"\\u[dD][89abAB]", code)
        if is_first_half and (yield from self.scanner.sees("\\u")):
            code += yield from self.scanner.read(len(code))
        units = code.encode("ascii").decode("unicode_escape")
        return units.encode("utf-16", "surrogatepass").decode("utf-16")


def _scalar(word: str) -> Any:
    """A constant or a number, but not NaN or infinity, which no client reads."""
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if re.fullmatch(r"[+-]?(?:0[xob][\da-fA-F_]+|[\d_.]+(?:[eE][+-]?\d+)?)", word):
        try:
            number = ast.literal_eval(word)
        except SyntaxError:
            number = None
        if isinstance(number, int) or (isinstance(number, float) and math.isfinite(number)):
            return number
    raise ValueError("a value is missing")
