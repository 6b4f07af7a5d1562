"""The tokenizer algorithms: byte-level BPE, SentencePiece's BPE and WordPiece."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import chain

import regex

from skainet.errors import UnsupportedModelError
from skainet.formats.files import quoted
from skainet.formats.vocabulary import SPACE, TokenType, Vocabulary
from skainet.text import bpe
from skainet.text.normalization import normalized


class Algorithm(ABC):
    """Splits text into words, and words into tokens. It knows nothing of added tokens."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._ids = vocabulary.ids
        self._token_types = vocabulary.token_types.data
        self._pretokenizer = vocabulary.pretokenizer
        self._unknown = [vocabulary.roles["unk"]] if "unk" in vocabulary.roles else []

    @abstractmethod
    def words(self, text: str) -> list[str]:
        """Pre-tokenize: split the text into words, which no token crosses."""

    @abstractmethod
    def encode_words(self, words: Iterable[str]) -> dict[str, list[int]]:
        """The ids of each word."""

    def token_bytes(self, spelling: str) -> bytes:
        """The bytes of text that a normal token stands for."""
        return spelling.replace(SPACE, " ").encode(errors="replace")

    def _normal_id(self, spelling: str) -> int | None:
        token = self._ids.get(spelling)
        return token if token is not None and self._token_types[token] == TokenType.NORMAL else None


class _Bpe(Algorithm):
    def __init__(self, vocabulary: Vocabulary, more_patterns: Iterable[str] = ()) -> None:
        super().__init__(vocabulary)
        self._rank = bpe.ranking(vocabulary)
        self._patterns = [_splitter(p) for p in (*self._pretokenizer.patterns, *more_patterns)]

    def words(self, text: str) -> list[str]:
        words = [text]
        for pattern in self._patterns:
            words = list(filter(None, chain.from_iterable(map(pattern.split, words))))
        return words

    def encode_words(self, words: Iterable[str]) -> dict[str, list[int]]:
        merger = bpe.Merger(self._rank)
        return {word: self._encode(self._spell(word), merger) for word in words}

    def _spell(self, word: str) -> str:
        return word

    def _encode(self, spelling: str, merger: bpe.Merger) -> list[int]:
        if self._pretokenizer.ignore_merges and (whole := self._normal_id(spelling)) is not None:
            return [whole]
        ids = []
        for piece in merger.pieces(spelling):
            if piece in self._ids:
                ids.append(self._ids[piece])
            else:
                ids += self._byte_fallback(piece)
        return ids

    def _byte_fallback(self, character: str) -> list[int]:
        """The byte tokens of a character that has no token of its own."""
        spellings = [f"<0x{byte:02X}>" for byte in character.encode()]
        ids = [self._ids[spelling] for spelling in spellings if spelling in self._ids]
        return ids if len(ids) == len(spellings) else self._unknown


def _splitter(pattern: str) -> regex.Pattern[str]:
    """Compile a pattern so that `split` gives its matches as well as what lies between them."""
    try:
        compiled = regex.compile(f"({pattern})")
        if compiled.groups == 1:
            return compiled
    except regex.error:
        pass
    raise UnsupportedModelError(f"The pre-tokenizer's pattern {quoted(pattern)} is not supported.")


def _byte_spellings() -> dict[int, str]:
    """GPT-2's character for each byte: itself if visible in Latin-1, else one from U+0100 on."""
    hidden = [byte for byte in range(256) if byte == 0x20 or not chr(byte).isprintable()]
    return {byte: chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)}


class ByteBpe(_Bpe):
    """GPT-2's BPE, over the bytes of UTF-8."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        spellings = _byte_spellings()
        # SmolLM has no token for a few control bytes. As in transformers, they are skipped.
        self._spellings = {b: s if s in self._ids else None for b, s in spellings.items()}
        self._bytes = {ord(spelling): byte for byte, spelling in spellings.items()}

    def _spell(self, word: str) -> str:
        return word.encode().decode("latin-1").translate(self._spellings)

    def token_bytes(self, spelling: str) -> bytes:
        try:
            return spelling.translate(self._bytes).encode("latin-1")
        except UnicodeEncodeError:  # an added token that its file calls normal
            return spelling.encode(errors="replace")


class CharacterBpe(_Bpe):
    """SentencePiece's BPE, over characters, falling back on bytes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        # SentencePiece has no words. Splitting where no token crosses lets repeats be merged once.
        inside = (token for token in vocabulary.tokens if token.rfind(SPACE) > 0)
        before_space = {SPACE, *(part[-1:] for token in inside for part in token.split(SPACE)[:-1])}
        super().__init__(vocabulary, [f"(?<![{regex.escape(''.join(before_space))}])(?={SPACE})"])

    def words(self, text: str) -> list[str]:
        return super().words(text.replace(" ", SPACE))


class WordPiece(Algorithm):
    """BERT's algorithm: the longest token that fits, from the left of each word."""

    _LONGEST_WORD = 100
    _ISOLATED = (  # punctuation, ASCII's symbols, and Chinese characters
        r"\p{P}!-/:-@\[-`{-~\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df"
        r"\U0002a700-\U0002b81f\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f"
    )

    def words(self, text: str) -> list[str]:
        text = regex.sub(r"(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\ufffd]", "", text)
        if self._pretokenizer.strip_accents:
            text = regex.sub(r"\p{Mn}", "", normalized("NFD", text))
        if self._pretokenizer.lowercase:
            text = text.replace("Σ", "σ").lower()  # with no special case for a word's end
        return regex.findall(rf"[{self._ISOLATED}]|[^\s{self._ISOLATED}]+", text)

    def encode_words(self, words: Iterable[str]) -> dict[str, list[int]]:
        return {word: self._encode(word) for word in words}

    def _encode(self, word: str) -> list[int]:
        if len(word) > self._LONGEST_WORD or SPACE in word:  # SPACE would read as a word's start
            return self._unknown
        ids, prefix = [], SPACE
        while word:
            for end in range(len(word), 0, -1):
                if (token := self._normal_id(prefix + word[:end])) is not None:
                    break
            else:
                return self._unknown
            ids.append(token)
            word, prefix = word[end:], ""
        return ids


def algorithm_for(vocabulary: Vocabulary) -> Algorithm:
    """The algorithm that a vocabulary names, ready to encode."""
    if vocabulary.algorithm == "wordpiece":
        return WordPiece(vocabulary)
    return ByteBpe(vocabulary) if vocabulary.algorithm == "byte_bpe" else CharacterBpe(vocabulary)
