"""Reads text that arrives in pieces as if it were all there.

A reader is a generator that yields when it needs more text. Each method waits until its result is
certain, so no result depends on how the text was cut into pieces.
"""

import re
from collections.abc import Callable, Generator
from functools import lru_cache
from typing import TypeAlias, TypeVar

_Result = TypeVar("_Result")
Reading: TypeAlias = Generator[None, None, _Result]
Write: TypeAlias = Callable[[str], None]

SPACES = re.compile(r"\s*")


class Scanner:
    """The text that has arrived, and a position in it."""

    def __init__(self) -> None:
        self._text, self._at = "", 0
        self.has_ended = False
        self.record: list[str] | None = None
        """If set, collects the text that is consumed."""

    @classmethod
    def of_whole(cls, text: str) -> "Scanner":
        """A scanner of text that has all arrived, so that its readers never wait."""
        scanner = cls()
        scanner.feed(text)
        scanner.has_ended = True
        return scanner

    def feed(self, text: str) -> None:
        self._text, self._at = self._text[self._at :] + text, 0

    def peek(self, count: int = 1) -> Reading[str]:
        """The next `count` characters, or fewer at the end. They are not consumed."""
        while len(self._text) - self._at < count and not self.has_ended:
            yield
        return self._text[self._at : self._at + count]

    def read(self, count: int = 1) -> Reading[str]:
        """Consume the next `count` characters, or fewer at the end."""
        text = yield from self.peek(count)
        return self._consume(self._at + len(text))

    def look(self, run: re.Pattern[str]) -> Reading[str]:
        """The run of characters that comes next; `run` is like `[a-z]*`. It is not consumed."""
        length = 0
        while True:
            found = run.match(self._text, self._at + length)
            assert found
            length = found.end() - self._at
            if found.end() < len(self._text) or self.has_ended:
                return self._text[self._at : found.end()]
            yield

    def span(self, run: re.Pattern[str] = SPACES) -> Reading[str]:
        """Consume the run of characters that comes next."""
        text = yield from self.look(run)
        return self._consume(self._at + len(text))

    def sees(self, *words: str, after: re.Pattern[str] | None = None) -> Reading[str]:
        """The first of `words` that comes next, perhaps `after` a run, or "". Consumes nothing."""
        gap = len((yield from self.look(after))) if after else 0
        for word in words:
            while True:
                ahead = self._text[self._at + gap : self._at + gap + len(word)]
                if ahead == word:
                    return word
                if self.has_ended or not word.startswith(ahead):
                    break
                yield
        return ""

    def sees_end(self) -> Reading[bool]:
        """Whether only white space is left."""
        gap = yield from self.look(SPACES)
        return self._at + len(gap) == len(self._text)

    def take(self, *words: str, after: re.Pattern[str] | None = SPACES) -> Reading[str]:
        """Like `sees`, but consumes the word and, by default, white space before it."""
        if word := (yield from self.sees(*words, after=after)):
            if after:
                yield from self.span(after)
            self._consume(self._at + len(word))
        return word

    def expect(self, *words: str) -> Reading[str]:
        """Like `take`, but raises `ValueError` if none of the words comes."""
        if not (word := (yield from self.take(*words))):
            raise ValueError(f"{words[0]} is missing")
        return word

    def until(self, markers: tuple[str, ...], write: Write) -> Reading[str]:
        """Pass text to `write` up to the first marker. Returns that, unconsumed; "" at the end."""
        whole, partial, longest = _patterns(markers)
        while True:
            tail = max(self._at, len(self._text) - longest)
            begun = None if self.has_ended else partial.search(self._text, tail)
            safe = begun.start() if begun else len(self._text)
            found = whole.search(self._text, self._at)
            if found and found.start() < safe:
                write(self._consume(found.start()))
                return found[0]
            write(self._consume(safe))
            if self.has_ended:
                return ""
            yield

    def _consume(self, end: int) -> str:
        text, self._at = self._text[self._at : end], end
        if self.record is not None:
            self.record.append(text)
        return text


@lru_cache(maxsize=64)
def _patterns(markers: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str], int]:
    """Patterns for a whole marker and for one that has only begun, and the longest length."""

    def any_of(words: set[str]) -> str:
        return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"

    starts = {marker[:end] for marker in markers for end in range(1, len(marker))}
    longest = max(map(len, markers), default=0)
    return re.compile(any_of(set(markers))), re.compile(rf"(?:{any_of(starts)})\Z"), longest
