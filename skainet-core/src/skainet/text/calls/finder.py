"""Finds the calls in a stretch of a reply, and passes everything else on as text."""

from dataclasses import dataclass
from typing import Protocol

from skainet.text.calls.format import Block, CallFormat, Schemas
from skainet.text.replies.prose import Prose
from skainet.text.replies.scanner import SPACES, Reading, Scanner

_CONTINUATIONS = ",:}])\"'<"
"""After a call, one of these shows that a quote or a bracket has ended it too early."""


class Sink(Protocol):
    """Where the text and the calls go."""

    prose: Prose

    def write(self, text: str) -> None:
        """Take text that is not a call."""

    def begin(self, block: Block) -> None:
        """Note a block that is being read, and that will count unless it is malformed."""

    def add(self, block: Block, written: str) -> None:
        """Take well-formed calls, and the text that spelled them."""


@dataclass(frozen=True)
class CallFinder:
    """A call that is malformed, or names no tool that was offered, stays text as it was written.

    One without its opener counts if its closer follows, or if it starts or ends the reply on a
    line of its own; never inside Markdown code, where it is an example.
    """

    form: CallFormat | None
    schemas: Schemas
    is_constrained: bool = False

    def read(self, scanner: Scanner, sink: Sink, until: tuple[str, ...] = ()) -> Reading[str]:
        """Read up to the first of `until` outside a call. Returns that, or "" at the end."""
        form = self.form
        markers = (*until, form.opener, *form.starts(self.schemas)) if form else until
        while (marker := (yield from scanner.until(markers, sink.write))) and marker not in until:
            assert form
            if marker != form.opener and sink.prose.is_in_code:
                sink.write((yield from scanner.read(len(marker))))
            else:
                yield from self._read_block(form, scanner, sink)
        return marker

    def _read_block(self, form: CallFormat, scanner: Scanner, sink: Sink) -> Reading[None]:
        scanner.record = written = list[str]()
        has_opener = bool((yield from scanner.take(form.opener, after=None)))
        is_regular = has_opener or (bool(form.bare_start) and sink.prose.is_blank)
        block = Block(self.schemas, is_regular, self.is_constrained and is_regular)
        if is_regular:
            sink.begin(block)
        try:
            yield from form.read(scanner, block)
            if not block.calls or not all(call.name and call.parts for call in block.calls):
                raise ValueError("a call needs a name and arguments")
            yield from _read_end(form, scanner, block, sink.prose)
        except (ValueError, RecursionError):
            scanner.record = None
            text = "".join(written)
            sink.write(text or (yield from scanner.read()))
            if has_opener and form.closer and text.strip() != form.opener:
                yield from scanner.until((form.closer,), sink.write)  # the rest may quote a call
        else:
            scanner.record = None
            sink.add(block, "".join(written))


def _read_end(form: CallFormat, scanner: Scanner, block: Block, before: Prose) -> Reading[None]:
    """Take the closer. Without one, raise `ValueError` unless the calls stand clear even so."""
    if form.closer and (yield from scanner.take(form.closer, *form.more_closers)):
        return
    is_last = yield from scanner.sees_end()
    is_on_its_own = before.is_at_line_start or not form.closer
    if not (block.has_opener or before.is_blank or (is_last and is_on_its_own)):
        raise ValueError("the text only mentions a call")
    if is_last or (yield from scanner.sees(form.opener, after=SPACES)):
        return
    has_line_ended = "\n" in (yield from scanner.look(SPACES))
    if (form.closer and not has_line_ended) or (
        yield from scanner.sees(*_CONTINUATIONS, after=SPACES)
    ):
        raise ValueError("the call goes on after its end")
