"""Added tokens, which are matched in a text before the rest of it is split into words."""

import re
from collections.abc import Iterable, Iterator

from skainet.formats.vocabulary import TokenType, Vocabulary

Part = str | int
"""A segment of text, or the id of a token that was spelled in it."""


class AddedTokens:
    """Finds the tokens of some types in text. Gemma has too many for one compiled pattern."""

    def __init__(self, vocabulary: Vocabulary, *token_types: TokenType) -> None:
        self.ids = vocabulary.of_type(*token_types)
        self.ids.pop("", None)
        self._lstrip_ids = vocabulary.lstrip_ids
        self._rstrip_ids = vocabulary.rstrip_ids
        self._lengths = sorted(set(map(len, self.ids)), reverse=True)
        beginnings = {re.escape(spelling[:2]) for spelling in self.ids}
        self._beginning = re.compile("|".join(beginnings) or "(?!)")

    def find(self, text: str) -> Iterator[tuple[int, str]]:
        """The offset and spelling of each match, leftmost first and then longest."""
        at = 0
        while found := self._beginning.search(text, at):
            at = found.start() + 1
            for length in self._lengths:
                if (spelling := text[found.start() : found.start() + length]) in self.ids:
                    yield found.start(), spelling
                    at = found.start() + len(spelling)
                    break

    def spelled_in(self, texts: Iterable[str]) -> frozenset[int]:
        """The ids of the tokens that any of the texts spells."""
        return frozenset(self.ids[spelling] for text in texts for _, spelling in self.find(text))

    def split(self, text: str) -> list[Part]:
        """The text as tokens and the segments between them, none of which is empty."""
        parts: list[Part] = []
        end, previous = 0, None
        for start, spelling in self.find(text):
            token = self.ids[spelling]
            parts += (self._stripped(text[end:start], previous, token), token)
            end, previous = start + len(spelling), token
        parts.append(self._stripped(text[end:], previous, None))
        return [part for part in parts if part != ""]

    def _stripped(self, text: str, before: int | None, after: int | None) -> str:
        text = text.lstrip() if before in self._rstrip_ids else text
        return text.rstrip() if after in self._lstrip_ids else text
