"""Bounds the digits of a JSON number. A model that writes 0.333... would otherwise never stop."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from skainet.text import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

MAX_DIGITS = 20
"""Before the point, and again after it: enough for any 64-bit integer or float."""
TAIL_LENGTH = 64
"""Bytes at the end of the output that `is_full` needs."""
_FULL_EXPONENT = rb"\d[eE](?:[+-]?\d{3,}|\+?[3-9]\d)"  # as a float, 1e309 is infinite
_FULL = re.compile(rb"(?:\d{%d}|%b)\Z" % (MAX_DIGITS, _FULL_EXPONENT))
_AFTER_A_VALUE = (",", "}", "]", ")", "\n")


class NumberLimit:
    """Tells when a number has all its digits, and masks the tokens that would add more."""

    def __init__(self, tokenizer: Tokenizer, grammar_tokenizer: "LLTokenizer") -> None:
        self._tokenizer, self._grammar_tokenizer = tokenizer, grammar_tokenizer

    def extended(self, tail: bytes, token: int) -> bytes:
        """The end of the output, once `token` has been added."""
        return (tail + self._tokenizer.token_bytes(token))[-TAIL_LENGTH:]

    def is_full(self, tail: bytes, matcher: "LLMatcher") -> bool:
        """Whether the output ends in a number that may end here and has all its digits.

        Digits in a string or in free text are told apart by what the grammar allows next.
        """
        if not (tail[-1:].isdigit() and _FULL.search(tail)):
            return False

        def allows(text: str) -> bool:
            return bool(matcher.validate_tokens(self._grammar_tokenizer.tokenize_str(text)))

        return not allows('"') and (matcher.is_accepting() or any(map(allows, _AFTER_A_VALUE)))

    def without_digits(self, mask: bytes) -> bytes:
        """`mask`, less the tokens that start with a digit."""
        allowed = np.frombuffer(mask, np.uint8).copy()
        allowed[: len(self._digit_bits)] &= ~self._digit_bits
        return allowed.tobytes()

    @cached_property
    def _digit_bits(self) -> NDArray[np.uint8]:
        spellings = map(self._tokenizer.token_bytes, range(self._grammar_tokenizer.vocab_size))
        return np.packbits([spelling[:1].isdigit() for spelling in spellings], bitorder="little")
