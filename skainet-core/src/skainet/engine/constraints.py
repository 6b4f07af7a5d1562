"""JSON schemas, regular expressions and forced tool calls, enforced by llguidance."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING

from skainet.engine.number_limit import NumberLimit
from skainet.errors import ConstraintError
from skainet.text import Tokenizer, grammar_tokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer


def _refusal(matcher: "LLMatcher") -> ConstraintError:
    lines = [line.strip() for line in matcher.get_error().splitlines()]
    causes = [line for line in lines if line.startswith("error:")]  # of a regex, under a picture
    cause = (causes or lines)[0].removeprefix("error: ").rstrip(".")
    if cause.startswith("at "):  # a place in our grammar, which the caller has never seen
        cause = cause.partition(": ")[2]
    cause = cause.removeprefix("failed to compile JSON schema: ")
    if cause.startswith("NoExtension"):
        cause = "no text satisfies it"
    return ConstraintError(f"The schema or pattern cannot be enforced: {cause[:300]}.")


class Constraint:
    """The state of one generation in a grammar."""

    def __init__(self, start: "LLMatcher", numbers: NumberLimit | None) -> None:
        self._start, self._numbers = start, numbers
        self._tail = b""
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
        if self._numbers and self._numbers.is_full(self._tail, self._matcher):
            return self._numbers.without_digits(mask)
        return mask

    def advance(self, token: int) -> bool:
        """Take a token, and tell whether nothing may follow it."""
        if not self._matcher.consume_token(token):
            raise _refusal(self._matcher)
        if self._numbers:
            self._tail = self._numbers.extended(self._tail, token)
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
        self._numbers: NumberLimit | None = None
        self._latest: tuple[str, LLMatcher] | None = None

    def constraint(self, grammar: str) -> Constraint:
        latest = self._latest
        if not latest or latest[0] != grammar:
            latest = self._latest = grammar, self._compile(grammar)
        return Constraint(latest[1], self._numbers if "%json" in grammar else None)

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
        with self._lock:
            if not self._tokenizer:
                built = grammar_tokenizer(tokenizer, n_vocab, tokenizer.eos_ids)
                self._numbers, self._tokenizer = NumberLimit(tokenizer, built), built
            return self._tokenizer
