"""The key of the prefix cache: token ids, a salt, and digests of the rows that are not ids."""

from array import array
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

Tokens: TypeAlias = "array[int]"


class SpanKey(NamedTuple):
    """Identifies the positions from `start` to `end`, which their token ids alone do not."""

    start: int
    end: int
    digest: bytes
    is_atomic: bool
    """Whether all of it must be evaluated in one step, and so is reused whole or not at all."""


class PrefixKey(NamedTuple):
    """What must be equal, besides the token ids, for two sequences to share a prefix."""

    salt: str = ""
    spans: tuple[SpanKey, ...] = ()
    """In the order of their starts."""

    def round_down(self, position: int) -> int:
        """The nearest position at or before this one that splits no atomic span."""
        for span in reversed(self.spans):
            if span.is_atomic and span.start < position < span.end:
                position = span.start
        return position

    def round_up(self, position: int) -> int:
        """The nearest position at or after this one that splits no atomic span."""
        for span in self.spans:
            if span.is_atomic and span.start < position < span.end:
                position = span.end
        return position


class KeyedTokens(Protocol):
    """A job, or a cached sequence."""

    tokens: Tokens
    key: PrefixKey


def common_length(a: Tokens, b: Tokens) -> int:
    """How many token ids two runs have in common at their starts."""
    n = min(len(a), len(b))
    if not n or a[0] != b[0]:
        return 0
    differs = np.frombuffer(a, np.intc, n) != np.frombuffer(b, np.intc, n)
    return int(differs.argmax()) or n


def start_alike(a: Tokens, b: Tokens, n: int) -> bool:
    """Whether two runs have the same first `n` ids, of one or more.

    It rules out most pairs for a fraction of what `shared_length` costs.
    """
    return len(a) >= n <= len(b) and a[n - 1] == b[n - 1] and a[:n] == b[:n]


def shared_length(a: KeyedTokens, b: KeyedTokens, most: int) -> int:
    """The length of the prefix that two sequences may share, up to `most`.

    All reuse is decided here, so that no route crosses a salt.
    """
    if a.key.salt != b.key.salt or not (length := common_length(a.tokens, b.tokens)):
        return 0
    length = min(length, most)
    if a.key.spans or b.key.spans:
        unequal = set(a.key.spans) ^ set(b.key.spans)
        return a.key.round_down(min([length, *(span.start for span in unequal)]))
    return length
