"""Text to token ids and back."""

import ctypes
import operator
import sys
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import SupportsIndex

from skainet.errors import ArgumentError
from skainet.formats.vocabulary import SPACE, TokenType, Vocabulary
from skainet.text.added import AddedTokens, Part
from skainet.text.algorithms import algorithm_for
from skainet.text.normalization import normalized


class Tokenizer:
    """A model's tokenizer. It never changes, so threads and forked processes may share it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.size = len(vocabulary.tokens)
        """The number of tokens. A model may have more logits, which stand for no text."""
        self.bos_id = vocabulary.roles.get("bos")
        self.eos_ids = vocabulary.eos_ids
        """Every id that ends a text or a turn."""
        self.control = AddedTokens(vocabulary, TokenType.CONTROL, TokenType.UNKNOWN)
        self._user_defined = AddedTokens(vocabulary, TokenType.USER_DEFINED)
        self._algorithm = algorithm_for(vocabulary)
        self._n_ids = max(self.size, vocabulary.n_logits)
        self._token_types = vocabulary.token_types.data
        _trim_heap()

    def encode(self, text: str, *, add_bos: bool | None = None, special: bool = False) -> list[int]:
        """The ids of `text`.

        By default it gets the markers that the model expects, most often with a BOS token first.
        `add_bos=False` adds no marker at either end, and `True` adds a BOS if the model has one.
        Control tokens spelled in the text stay ordinary text unless `special` is true.
        """
        check_text(text, "The text")
        ids = self.encode_parts(self.control.split(text) if special else [text])
        if add_bos or (add_bos is None and self.vocabulary.add_bos):
            ids = self.with_bos(ids)
        if add_bos is not False and self.vocabulary.add_eos and "eos" in self.vocabulary.roles:
            ids.append(self.vocabulary.roles["eos"])
        return ids

    def with_bos(self, ids: list[int]) -> list[int]:
        """The ids with a BOS first, if the model has one and they do not start with it."""
        return ids if self.bos_id is None or ids[:1] == [self.bos_id] else [self.bos_id, *ids]

    def encode_parts(self, parts: Iterable[Part], *, continues: bool = False) -> list[int]:
        """The ids of tokens and ordinary text. If it `continues` a text, no space is put first."""
        words: list[Part] = []
        for part in chain.from_iterable(map(self._split_user_defined, parts)):
            if isinstance(part, int):
                words.append(part)
            else:
                words += self._algorithm.words(self._normalized(part, not words, continues))
        distinct = set(words)
        encoded: dict[Part, list[int]] = {w: [w] for w in distinct if isinstance(w, int)}
        encoded.update(
            self._algorithm.encode_words(w for w in distinct if isinstance(w, str)).items()
        )
        return list(chain.from_iterable(map(encoded.__getitem__, words)))

    def _split_user_defined(self, part: Part) -> list[Part]:
        return [part] if isinstance(part, int) else self._user_defined.split(part)

    def _normalized(self, text: str, is_first: bool, continues: bool) -> str:
        pretokenizer = self.vocabulary.pretokenizer
        if pretokenizer.unicode_form:
            text = normalized(pretokenizer.unicode_form, text)
        is_missing = not text.startswith((" ", SPACE))
        needs_space = {
            "always": True,
            "missing": is_missing,
            "first": is_missing and is_first,
            "start": is_missing or is_first,
        }
        return " " + text if needs_space.get(pretokenizer.space_prefix) and not continues else text

    def decode(self, ids: Iterable[int], *, special: bool = False) -> str:
        """The text of `ids`. Control tokens are left out unless `special` is true."""
        tokens = token_list(ids, self._n_ids)
        data = b"".join(self.token_bytes(token, special=special) for token in tokens)
        if self.vocabulary.adds_space:
            data = data.removeprefix(b" ")
        return data.decode(errors="replace")

    def token_bytes(self, token: int, *, special: bool = False) -> bytes:
        """The UTF-8 that a token stands for, which may be part of a character.

        Ids beyond `size` have none, and nor have control tokens unless `special` is true.
        """
        if token >= self.size:
            return b""
        spelling, token_type = self.vocabulary.tokens[token], self._token_types[token]
        if token_type == TokenType.NORMAL:
            return self._algorithm.token_bytes(spelling)
        if token_type == TokenType.BYTE:
            return bytes.fromhex(spelling[3:-1])
        if token_type == TokenType.USER_DEFINED and self.vocabulary.algorithm == "character_bpe":
            return self._algorithm.token_bytes(spelling)
        is_shown = token_type == TokenType.USER_DEFINED or (
            special and token_type != TokenType.UNUSED
        )
        return spelling.encode(errors="replace") if is_shown else b""


def _trim_heap() -> None:
    """Return freed memory to the system. glibc would keep the megabytes that loading used."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def token_list(ids: Iterable[SupportsIndex], n_vocab: int) -> list[int]:
    """Check that a caller's ids are integers below `n_vocab`, and return them as a list."""
    try:
        if isinstance(ids, str | bytes | bytearray | Mapping):
            raise TypeError
        tokens = list(map(operator.index, ids))
    except TypeError:
        raise ArgumentError(
            f"Expected a flat sequence of token ids, which are integers, but got {ids!r:.60}; "
            "`tokenizer.encode` makes one from text, and `chat` takes messages."
        ) from None
    for token in (min(tokens), max(tokens)) if tokens else ():
        if not 0 <= token < n_vocab:
            raise ArgumentError(
                f"The token id {token} is outside the vocabulary of {n_vocab} tokens."
            )
    return tokens


def check_text(text: object, what: str) -> None:
    """Check that the value is a string that UTF-8 can encode."""
    if not isinstance(text, str):
        raise ArgumentError(f"{what} must be a string, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(
            f"{what} has a lone surrogate, U+{ord(text[error.start]):04X}, at character "
            f"{error.start}, which is not valid Unicode; remove or replace it."
        ) from None
