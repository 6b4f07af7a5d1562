"""JSON schemas, regular expressions and forced tool calls, enforced by llguidance."""

import json
import threading
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from skainet.errors import ConstraintError
from skainet.text import Tokenizer, grammar_tokenizer
from skainet.text.tokenizer import check_text

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

DEEPEST_SCHEMA = 100
"""Levels of JSON, two of which make a level of objects. llguidance's parser stops at 128."""
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def schema_expression(schema: Any) -> str:
    """The Lark expression for a JSON schema, or for a pydantic class."""
    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not isinstance(schema, Mapping):
        raise ConstraintError("json_schema must be a dict or a pydantic class.")
    if _is_deeper(schema, DEEPEST_SCHEMA):
        raise ConstraintError(f"The schema is nested more than {DEEPEST_SCHEMA} levels deep.")
    try:
        return f"%json {json.dumps({**schema, 'x-guidance': _SPACING}, allow_nan=False)}"
    except (TypeError, ValueError) as error:
        raise ConstraintError(f"The schema is not JSON: {error}.") from None


def _is_deeper(value: object, depth: int) -> bool:
    items = value.values() if isinstance(value, Mapping) else value
    if not isinstance(value, Mapping | list | tuple):
        return False
    return not depth or any(_is_deeper(item, depth - 1) for item in items)  # type: ignore[attr-defined]


def regex_expression(regex: str) -> str:
    """The Lark expression for a pattern that the whole answer must match."""
    import llguidance

    check_text(regex, "regex")
    return f"/{llguidance.regex_to_lark(regex)}/" if regex else '""'


def _refusal(matcher: "LLMatcher") -> ConstraintError:
    lines = [line.strip() for line in matcher.get_error().splitlines()]
    causes = [line for line in lines if line.startswith("error:")]  # of a regex, under a picture
    cause = (causes or lines)[0].removeprefix("error: ").rstrip(".")
    if cause.startswith("at "):  # a place in our grammar, which the caller has never seen
        cause = cause.partition(": ")[2]
    return ConstraintError(f"The schema or pattern cannot be enforced: {cause[:300]}.")


class Constraint:
    """One generation's way through a grammar."""

    def __init__(self, start: "LLMatcher") -> None:
        self._start = start
        self.forced: list[int] = []
        """Tokens that the grammar leaves no choice about, as far as is known."""

    @cached_property
    def _matcher(self) -> "LLMatcher":
        return self._start.deep_copy()

    def mask(self) -> bytes:
        """A bit for each token that may come next."""
        mask = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            raise _refusal(self._matcher)
        return mask

    def advance(self, token: int) -> bool:
        """Take a token, and tell whether nothing may follow it."""
        if not self._matcher.consume_token(token):
            raise _refusal(self._matcher)
        self.forced = self.forced[1:] or self._matcher.compute_ff_tokens()
        if self._matcher.is_error():
            raise _refusal(self._matcher)
        return self._matcher.is_stopped()


class Grammars:
    """Compiles grammars for one model. The tokenizer that they need is built on first use."""

    def __init__(self, tokenizer: Tokenizer, n_vocab: int) -> None:
        self._source = tokenizer, n_vocab
        self._lock = threading.Lock()
        self._tokenizer: LLTokenizer | None = None
        self._latest: tuple[str, LLMatcher] | None = None

    def constraint(self, grammar: str) -> Constraint:
        latest = self._latest
        if not latest or latest[0] != grammar:
            latest = self._latest = grammar, self._compile(grammar)
        return Constraint(latest[1])

    def _compile(self, grammar: str) -> "LLMatcher":
        from llguidance import LLMatcher

        matcher = LLMatcher(self._tokenizer or self._build_tokenizer(), grammar, log_level=0)
        if not matcher.is_error():
            matcher.compute_bitmask()  # a grammar that allows nothing shows it only now
        if matcher.is_error():
            raise _refusal(matcher)
        return matcher

    def _build_tokenizer(self) -> "LLTokenizer":
        tokenizer, n_vocab = self._source
        if not tokenizer.eos_ids:
            raise ConstraintError("The model has no token that ends a text, which a grammar needs.")
        with self._lock:
            if not self._tokenizer:
                self._tokenizer = grammar_tokenizer(tokenizer, n_vocab, tokenizer.eos_ids)
            return self._tokenizer
