"""Encodes text with a GGUF's BPE, over bytes or over characters."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain

import regex

from skainet.formats.vocabulary import BYTE_TOKENS, SPACE, TokenType, Vocabulary
from skainet.text.tokens import bpe
from skainet.text.tokens.added import AddedTokens, Part
from skainet.text.tokens.normalization import normalized
from skainet.text.tokens.spelling import BYTE_SPELLINGS


class Bpe:
    """Splits text into user-defined tokens and words, and merges each word into tokens."""

    def __init__(self, vocabulary: Vocabulary, more_patterns: Iterable[str] = ()) -> None:
        self._ids = vocabulary.ids
        self._token_types = vocabulary.token_types.data
        self._pretokenizer = vocabulary.pretokenizer
        self._unknown = [vocabulary.roles["unk"]] if "unk" in vocabulary.roles else []
        self._user_defined = AddedTokens(vocabulary, TokenType.USER_DEFINED)
        self._rank = bpe.ranking(vocabulary)
        # In a group, so that `split` gives the matches as well as what lies between them.
        patterns = (*self._pretokenizer.patterns, *more_patterns)
        self._patterns = [regex.compile(f"({pattern})") for pattern in patterns]

    def encode_parts(self, parts: Iterable[Part], *, continues: bool) -> list[int]:
        """As `Tokenizer.encode_parts`."""
        return self.batch_encoder(continues=continues)(parts)

    def batch_encoder(self, *, continues: bool = False) -> Callable[[Iterable[Part]], list[int]]:
        """An `encode_parts` that merges each distinct word once, over all its calls."""
        merger = bpe.Merger(self._rank)

        @cache
        def ids_of(word: Part) -> list[int]:
            return [word] if isinstance(word, int) else self._encode(self._spell(word), merger)

        return lambda parts: list(chain.from_iterable(map(ids_of, self._split(parts, continues))))

    def _split(self, parts: Iterable[Part], continues: bool) -> list[Part]:
        words: list[Part] = []
        for part in chain.from_iterable(map(self._split_user_defined, parts)):
            if isinstance(part, int):
                words.append(part)
            else:
                words += self._words(self._normalized(part, not words, continues))
        return words

    def _split_user_defined(self, part: Part) -> list[Part]:
        return [part] if isinstance(part, int) else self._user_defined.split(part)

    def _normalized(self, text: str, is_first: bool, continues: bool) -> str:
        pretokenizer = self._pretokenizer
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

    def _words(self, text: str) -> list[str]:
        words = [text]
        for pattern in self._patterns:
            words = list(filter(None, chain.from_iterable(map(pattern.split, words))))
        return words

    def _spell(self, word: str) -> str:
        return word

    def _encode(self, spelling: str, merger: bpe.Merger) -> list[int]:
        whole = self._ids.get(spelling) if self._pretokenizer.ignore_merges else None
        if whole is not None and self._token_types[whole] == TokenType.NORMAL:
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
        spellings = [BYTE_TOKENS[byte] for byte in character.encode()]
        ids = [self._ids[spelling] for spelling in spellings if spelling in self._ids]
        return ids if len(ids) == len(spellings) else self._unknown


class ByteBpe(Bpe):
    """GPT-2's BPE, over the bytes of UTF-8."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        # SmolLM has no token for a few control bytes. As in transformers, they are skipped.
        self._spellings = {b: s if s in self._ids else None for b, s in BYTE_SPELLINGS.items()}

    def _spell(self, word: str) -> str:
        return word.encode().decode("latin-1").translate(self._spellings)


class CharacterBpe(Bpe):
    """SentencePiece's BPE, over characters, falling back on bytes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        # SentencePiece has no words. Splitting where no token crosses lets repeats be merged once.
        inside = (token for token in vocabulary.tokens if token.rfind(SPACE) > 0)
        before_space = {SPACE, *(part[-1:] for token in inside for part in token.split(SPACE)[:-1])}
        super().__init__(vocabulary, [f"(?<![{regex.escape(''.join(before_space))}])(?={SPACE})"])

    def _words(self, text: str) -> list[str]:
        return super()._words(text.replace(" ", SPACE))


def bpe_for(vocabulary: Vocabulary) -> Bpe:
    """The BPE that a vocabulary names, ready to encode."""
    return ByteBpe(vocabulary) if vocabulary.algorithm == "byte_bpe" else CharacterBpe(vocabulary)
