"""Checks on the texts, ids and lists that callers pass."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from skainet.errors import ArgumentError, ContextLengthError
from skainet.text.tokens.tokenizer import Tokenizer, token_list

Ids = Sequence[int] | NDArray[np.integer[Any]]
Item = TypeVar("Item")

ALWAYS_COUNTED = 1_000_000
"""A prompt of up to this many characters is tokenized whole, so that an error has its count."""
_SLICE = 1 << 16


def checked_ids(ids: Ids, n_vocab: int) -> list[int]:
    """Check that the ids are in the vocabulary and not empty, and make them a list."""
    if not (tokens := token_list(ids, n_vocab)):
        raise ArgumentError("The prompt is empty; give at least one token.")
    return tokens


def checked_list(items: Iterable[Item], name: str) -> list[Item]:
    """Check that the value is an iterable, and make it a list. A string is refused."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise ArgumentError(f"{name} must be a list, not {type(items).__name__}.")
    return list(items)


def check_fits(n_tokens: int, context: int, *, with_answer: bool = False) -> None:
    """Refuse a prompt that is longer than the context, or leaves no room for an answer."""
    if n_tokens + with_answer > context:
        room = ", which must hold the answer too" if n_tokens == context else ""
        raise _too_long(f"{n_tokens} tokens", n_tokens, context, room)


def check_message_count(n_messages: int, context: int) -> None:
    """Refuse more messages than the context has tokens, as rendering them would take long."""
    if n_messages > context:
        raise _too_long(f"{n_messages} messages", n_messages, context)


def check_may_fit(texts: Sequence[str], tokenizer: Tokenizer, context: int) -> None:
    """Refuse a huge prompt once its beginning is far too long, rather than tokenize it all.

    A cut between two slices adds a few tokens at most, which the margin more than covers.
    """
    if sum(map(len, texts)) <= ALWAYS_COUNTED:
        return
    whole, n_tokens = "\n".join(texts), 0
    for start in range(0, len(whole), _SLICE):
        n_tokens += len(tokenizer.encode(whole[start : start + _SLICE], add_bos=False))
        if n_tokens > 2 * context + _SLICE // 8:
            size = f"{len(whole)} characters and well over {n_tokens // 2} tokens"
            raise _too_long(size, n_tokens, context)


def _too_long(prompt: str, n_tokens: int, context: int, room: str = "") -> ContextLengthError:
    return ContextLengthError(
        f"The prompt has {prompt}, but the context is {context} tokens{room}; "
        "shorten the prompt, or load the model with a larger context.",
        n_tokens=n_tokens,
        context=context,
    )
