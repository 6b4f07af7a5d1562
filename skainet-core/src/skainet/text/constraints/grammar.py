"""Our tokenizer and markers, in the terms of llguidance."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

from skainet.errors import ConstraintError
from skainet.text.constraints.schemas import schema_expression
from skainet.text.tokens.added import Part
from skainet.text.tokens.tokenizer import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLTokenizer

_SPECIAL = b"\xff"  # llguidance's mark for a token that no text can match
_ANYTHING = "/(?s:.*)/"


class _Tokens:
    """What `llguidance.TokenizerWrapper` asks of a tokenizer."""

    def __init__(self, tokenizer: Tokenizer, n_vocab: int, eos_id: int) -> None:
        self._tokenizer = tokenizer
        self.bos_token_id = None
        self.eos_token_id = eos_id
        self.tokens = [
            tokenizer.token_bytes(token) or _SPECIAL + b"<[%d]>" % token for token in range(n_vocab)
        ]

    def __call__(self, data: bytes) -> list[int]:
        """The tokens of text that a grammar forces, which must spell exactly that text."""
        ids = self._tokenizer.encode_parts([data.decode()], continues=True)
        if b"".join(map(self._tokenizer.token_bytes, ids)) == data:
            return ids
        # Unicode normalization changed it; one character at a time, nothing composes.
        return self._tokenizer.encode_parts(data.decode(), continues=True)


def grammar_tokenizer(tokenizer: Tokenizer, n_vocab: int, eos_ids: Iterable[int]) -> "LLTokenizer":
    """llguidance's tokenizer for a model with `n_vocab` logits. Costly, so build it on use."""
    import llguidance

    ends = sorted(eos_ids)
    if not ends:
        raise ConstraintError("The model has no end token, so a constrained reply could not end.")
    tokens = _Tokens(tokenizer, n_vocab, ends[0])
    built = llguidance.LLTokenizer(llguidance.TokenizerWrapper(tokens), eos_token=ends)
    tokens.tokens.clear()  # llguidance has its own copy
    return built


class Lark:
    """Collects the rules of a Lark grammar. Its methods return expressions for use in others."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._control = tokenizer.control
        self._rules: list[str] = []

    def rule(self, expression: str, attributes: str = "") -> str:
        """A name for `expression`."""
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name}{attributes}: {expression}")
        return name

    def text(self, text: str) -> str:
        """Exactly this ordinary text."""
        return json.dumps(text, ensure_ascii=False)

    def json(self, schema: object) -> str:
        """JSON that satisfies `schema`."""
        return self.rule(schema_expression(schema))

    def marker(self, spelling: str) -> str:
        """A marker of a reply: the control tokens that it spells, and text for the rest."""
        return self._sequence(self._control.split(spelling))

    def _sequence(self, parts: Iterable[Part]) -> str:
        return " ".join(self.text(p) if isinstance(p, str) else f"<[{p}]>" for p in parts)

    def without(self, marker: str, unless: str = "") -> str:
        """Any text that does not spell `marker`, and does not start with a match of `unless`."""
        return self._text(f"{_ANYTHING} & ~({_ANYTHING} {self.text(marker)} {_ANYTHING})", unless)

    def until(self, marker: str, unless: str = "") -> str:
        """The same, and then the marker."""
        first, *rest = self._control.split(marker)
        if isinstance(first, int):
            return f"{self.without(marker, unless)} {self.marker(marker)}"
        text = self._text(f"{_ANYTHING} {self.text(first)}", unless)
        return f"{text} {self._sequence(rest)}" if rest else self.rule(text, "[lazy]")

    def _text(self, expression: str, unless: str) -> str:
        name = f"TEXT{len(self._rules)}"
        exception = f" & ~(({unless}) {_ANYTHING})" if unless else ""
        self._rules.append(f"{name}: ({expression}){exception}")
        return name

    def bracketed(self, item: str, several: bool) -> str:
        """A list of one item, or if `several`, of one or more."""
        return f'"[" {item} (", " {item})* "]"' if several else f'"[" {item} "]"'

    def grammar(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules, ""])
