"""The text of an answer or of reasoning, without the markers and calls that came between."""

from collections.abc import Iterable

from skainet.text.replies.stops import StopMatcher


class Prose:
    """Collects text up to a stop string.

    White space is held back at the start, where a marker would swallow it. With `holds_spaces`,
    so is white space at the end.
    """

    def __init__(self, stops: Iterable[str] = (), *, holds_spaces: bool = True) -> None:
        self.pieces: list[str] = []
        self.stops = StopMatcher(stops)
        self.is_blank = self.is_at_line_start = True
        self._holds_spaces = holds_spaces
        self._spaces: list[str] = []
        self._after_marker = False
        self._is_in_fence, self._backticks = False, 0  # those of the present line

    @property
    def is_in_code(self) -> bool:
        """Whether the text has opened a span or a block of Markdown code."""
        return self._is_in_fence or self._backticks % 2 == 1

    def write(self, text: str) -> None:
        self._follow_lines(text)
        if self._after_marker and self.is_blank:
            text = text.lstrip()
        visible = text.rstrip()
        self.is_blank &= not visible
        certain = visible if self._holds_spaces or self.is_blank else text
        if certain:
            self._spaces.append(certain)
            self.release_spaces()
        self._spaces.append(text[len(certain) :])

    def mark(self) -> None:
        """A marker came. White space next to it is kept only between two stretches of text."""
        self.release_partial_stop()
        self.is_at_line_start = True
        if self.is_blank:
            self._spaces, self._after_marker = [], True

    def release_spaces(self) -> None:
        if not self.stops.matched:
            self.pieces.append(self.stops.push("".join(self._spaces)))
        self._spaces = []

    def release_partial_stop(self) -> None:
        self.pieces.append(self.stops.finish())

    def _follow_lines(self, text: str) -> None:
        *ended, last = text.split("\n")
        for line in ended:
            backticks = self._backticks + line.count("`")
            self._is_in_fence ^= backticks >= 3 and backticks % 2 == 1
            self._backticks, self.is_at_line_start = 0, True
        self._backticks += last.count("`")
        self.is_at_line_start &= not last.strip()
