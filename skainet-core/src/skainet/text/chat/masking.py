"""Keeps users' text from spelling control tokens on its way through a template.

The characters that control tokens start with are swapped for stand-ins before rendering, and
swapped back once the template's own control tokens have been found. So no cutting or joining of
strings in the template can make one either.
"""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from skainet.errors import ArgumentError
from skainet.text.tokens.added import AddedTokens, Part

# Yi syllables, then rare ideographs: printable and caseless, so that no filter changes them.
_STAND_INS = (range(0xA000, 0xA48D), range(0x20000, 0x2A6D7))
_ESCAPE = re.compile(r"\\u[0-9a-f]{4}")


class Mask:
    """The stand-ins for one prompt. None of them occurs in `taken`, even as an escape."""

    def __init__(self, control: AddedTokens, taken: str, marker: str | None = None) -> None:
        """A picture's `marker` is hidden too, as a vocabulary may not make it a control token."""
        self._control, self._marker = control, marker
        firsts = sorted({spelling[0] for spelling in (*control.ids, marker) if spelling})
        self._stand_ins = dict(zip(firsts, _unused_characters(taken), strict=False))
        # Templates look for whole tags such as </think> in messages, so those are left alone.
        signs = "".join(c for c in firsts if c.isascii() and not c.isalnum() and not c.isspace())
        self._sign = re.compile(f"[{re.escape(signs)}](?!/?\\w+>)" if signs else "(?!)")

    def hide(self, value: Any) -> Any:
        """A copy of JSON-like data with every string masked."""
        if isinstance(value, str):
            return self._hidden(value)
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide(item) for item in value]
        return value

    def _hidden(self, text: str) -> str:
        text = self._sign.sub(lambda sign: self._stand_ins[sign[0]], text)
        if marker := self._marker:
            text = text.replace(marker, self._stand_ins[marker[0]] + marker[1:])
        pieces: list[str] = []
        end = 0
        for start, spelling in self._control.find(text):
            pieces += (text[end:start], self._stand_ins[spelling[0]])
            end = start + 1
        return "".join(pieces) + text[end:]

    def split(self, rendered: str) -> list[Part]:
        """The template's control tokens, and the text between them as it was given."""
        parts = self._control.split(rendered)
        return [part if isinstance(part, int) else self.reveal(part) for part in parts]

    def reveal(self, text: str) -> str:
        for character, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, character)
            text = text.replace(_escaped(stand_in), _escaped(character))
        return text


def _escaped(character: str) -> str:
    """As a template's `tojson(ensure_ascii=true)` writes it."""
    return json.dumps(character)[1:-1]


def _unused_characters(taken: str) -> Iterator[str]:
    used = {*taken, *_ESCAPE.findall(taken)}
    for character in map(chr, chain(*_STAND_INS)):
        if character not in used and not used.issuperset(_ESCAPE.findall(_escaped(character))):
            yield character
    raise ArgumentError("The messages hold more different characters than the limit of 40,000.")
