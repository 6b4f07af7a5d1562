"""Text to token ids and back."""

import ctypes
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import SupportsIndex

from skainet.errors import ArgumentError
from skainet.formats.vocabulary import TokenType, Vocabulary
from skainet.text.tokens.added import AddedTokens, Part
from skainet.text.tokens.algorithms import Bpe, bpe_for
from skainet.text.tokens.spelling import from_byte_spelling, from_spaced_spelling

_SENTENCEPIECE = ("character_bpe", "unigram")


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
        self._encoder = vocabulary.library or bpe_for(vocabulary)
        is_bytes = vocabulary.algorithm == "byte_bpe"
        self._bytes_of = from_byte_spelling if is_bytes else from_spaced_spelling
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
        return self._encoder.encode_parts(parts, continues=continues)

    def batch_encoder(self) -> Callable[[Iterable[Part]], list[int]]:
        """An `encode_parts` for one batch of texts, which share the work on their words."""
        encoder = self._encoder
        return encoder.batch_encoder() if isinstance(encoder, Bpe) else encoder.encode_parts

    def encode_each(self, texts: Sequence[Sequence[Part]]) -> list[list[int]]:
        """`encode_parts` for each of several texts. It is faster if none has a control token."""
        plain = [parts[0] for parts in texts if len(parts) == 1 and isinstance(parts[0], str)]
        if (library := self.vocabulary.library) and len(plain) == len(texts):
            return library.encode_texts(plain)
        return list(map(self.batch_encoder(), texts))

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
            return self._bytes_of(spelling)
        if token_type == TokenType.BYTE:
            return bytes.fromhex(spelling[3:-1])
        if token_type == TokenType.USER_DEFINED and self.vocabulary.algorithm in _SENTENCEPIECE:
            return self._bytes_of(spelling)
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
