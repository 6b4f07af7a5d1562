"""Finding strings in text that arrives in pieces."""

from bisect import bisect_right
from collections.abc import Iterable


class StopMatcher:
    """Passes text on up to the first stop string, holding back what may be the start of one.

    The stop that is completed first wins, and of those the longest, so the result does not depend
    on how the text was cut into pieces. Stop strings must not be empty.
    """

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = frozenset(stops)
        self._sorted = sorted(self._stops)
        self._lengths: dict[str, list[int]] = {}  # by the last character, the longest first
        for length, last in sorted({(len(stop), stop[-1]) for stop in self._stops}, reverse=True):
            self._lengths.setdefault(last, []).append(length)
        self._initials = {stop[0] for stop in self._stops}
        self._longest = max(map(len, self._stops), default=0)
        self._held = ""
        self.matched: str | None = None
        """The stop string that ended the text, once one has."""

    def push(self, text: str) -> str:
        """The text that is now known to come before any stop."""
        if not self._stops:
            return text
        text = self._held + text
        for end in range(len(self._held) + 1, len(text) + 1):
            for length in self._lengths.get(text[end - 1], ()):
                if length <= end and (found := text[end - length : end]) in self._stops:
                    self.matched, self._held = found, ""
                    return text[: end - length]
        safe = self._start_of_partial(text)
        self._held = text[safe:]
        return text[:safe]

    def finish(self) -> str:
        """What was held back, now that no more text will come."""
        held, self._held = self._held, ""
        return held

    def _start_of_partial(self, text: str) -> int:
        """Where the longest end of `text` begins that could grow into a stop."""
        for at, character in enumerate(text):
            if character in self._initials:
                # In sorted order, a stop that `rest` begins comes just after it.
                place = bisect_right(self._sorted, rest := text[at : at + self._longest])
                if place < len(self._sorted) and self._sorted[place].startswith(rest):
                    return at
        return len(text)
