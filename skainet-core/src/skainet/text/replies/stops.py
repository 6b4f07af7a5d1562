"""Finding strings in text that arrives in pieces."""

from bisect import bisect_right
from collections.abc import Iterable


class StopMatcher:
    """Passes text on up to the first stop string, holding back what may be the start of one.

    The stop that is completed first wins, and of those the longest, so the result does not depend
    on how the text was cut into pieces. Stop strings must not be empty.
    """

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = _reachable(stops)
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
        hits, safe = [], len(text)
        for at in [at for at, character in enumerate(text) if character in self._initials]:
            # In sorted order, a stop that begins `rest` is just before it, and one that it
            # begins is just after. So the number of stops hardly matters.
            rest = text[at : at + self._longest]
            place = bisect_right(self._stops, rest)
            if place and rest.startswith(stop := self._stops[place - 1]):
                hits.append((at + len(stop), at))
            elif place < len(self._stops) and self._stops[place].startswith(rest):
                safe = min(safe, at)
        if hits:
            end, start = min(hits)
            self.matched, self._held = text[start:end], ""
            return text[:start]
        self._held = text[safe:]
        return text[:safe]

    def finish(self) -> str:
        """What was held back, now that no more text will come."""
        held, self._held = self._held, ""
        return held


def _reachable(stops: Iterable[str]) -> list[str]:
    """The stops in sorted order, less those that begin with another, which would win."""
    kept: list[str] = []
    for stop in sorted(stops):
        if not (kept and stop.startswith(kept[-1])):
            kept.append(stop)
    return kept
