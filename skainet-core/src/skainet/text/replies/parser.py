"""Splits a reply, as it streams, into reasoning, content and tool calls."""

from collections.abc import Iterable
from dataclasses import dataclass

from skainet.text.calls import CallFormat, Schemas
from skainet.text.calls.delivery import CallPiece, Delivery, ToolCall
from skainet.text.calls.finder import CallFinder
from skainet.text.calls.format import Block
from skainet.text.chat.messages import Json
from skainet.text.replies.prose import Prose
from skainet.text.replies.reasoning import Reasoning
from skainet.text.replies.scanner import SPACES, Reading, Scanner


@dataclass(frozen=True)
class Delta:
    """What a piece of the reply added."""

    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    """Each is given whole, once it is complete and known to be well formed."""
    call_pieces: tuple[CallPiece, ...] = ()


class _Answer:
    """Takes the text and the calls outside the reasoning. Nothing counts after a stop string."""

    def __init__(self, prose: Prose, delivery: Delivery) -> None:
        self.prose, self._delivery = prose, delivery

    def write(self, text: str) -> None:
        self._delivery.close()
        self.prose.write(text)

    def begin(self, block: Block) -> None:
        if not self.prose.stops.matched:
            self._delivery.begin(block)

    def add(self, block: Block, written: str) -> None:
        if not self.prose.stops.matched:
            self.prose.mark()
            self._delivery.add(block)


class _Thought:
    """Takes reasoning. A call in it is only a draft, unless the model ends its turn with it."""

    def __init__(self) -> None:
        self.prose = Prose()
        self._last_calls: list[Block] = []
        self._held: list[str] = []  # their text

    def write(self, text: str) -> None:
        self._held.append(text)
        if text.strip() or not self._last_calls:
            self.keep_drafts()

    def begin(self, block: Block) -> None:
        pass

    def add(self, block: Block, written: str) -> None:
        self._last_calls.append(block)
        self._held.append(written)

    def keep_drafts(self) -> None:
        """The calls that were held back are part of the reasoning."""
        self.prose.write("".join(self._held))
        self._last_calls, self._held = [], []

    def take_calls(self) -> list[Block]:
        calls, self._last_calls, self._held = self._last_calls, [], []
        return calls


class ReplyParser:
    """Parses one reply. However that is cut into pieces, the result is the same.

    `stops` end the answer, and mean nothing in reasoning or in a call. `has_call_grammar` and
    `has_answer_grammar` say what a grammar constrains; such an answer is passed on untouched.
    """

    def __init__(
        self,
        reasoning: Reasoning | None = None,
        calls: CallFormat | None = None,
        schemas: Schemas | None = None,
        salt: bytes = b"",
        *,
        stops: Iterable[str] = (),
        has_call_grammar: bool = False,
        has_answer_grammar: bool = False,
    ) -> None:
        self._markers, self._calls, self._schemas = reasoning, calls, schemas or {}
        self._finder = CallFinder(calls, self._schemas, has_call_grammar or has_answer_grammar)
        self._delivery = Delivery(salt)
        self._answer = _Answer(Prose(stops, holds_spaces=bool(calls)), self._delivery)
        self._thought = _Thought()
        self._scanner = Scanner()
        self._is_cut_off = False
        self._reading = self._read(has_answer_grammar)

    @property
    def content(self) -> str:
        return "".join(self._answer.prose.pieces)

    @property
    def reasoning(self) -> str:
        return "".join(self._thought.prose.pieces)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self._delivery.calls

    @property
    def stop_string(self) -> str | None:
        """The stop string that ended the answer, once one has."""
        return self._answer.prose.stops.matched

    def message(self) -> Json:
        """The assistant's message so far, ready to append to a history."""
        message: Json = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["content"] = self.content or None
            message["tool_calls"] = [call.to_openai() for call in self.tool_calls]
        return message

    def push(self, text: str) -> Delta:
        """What is newly certain, now that `text` has come."""
        content, reasoning = self._answer.prose.pieces, self._thought.prose.pieces
        calls, pieces = self._delivery.calls, self._delivery.pieces
        n_content, n_reasoning = len(content), len(reasoning)
        n_calls, n_pieces = len(calls), len(pieces)
        was_due = self._delivery.is_due  # a call that has come all at once may as well wait
        self._scanner.feed(text)
        next(self._reading, None)
        if was_due and self._delivery.is_due:
            self._delivery.send_early()
        return Delta(
            "".join(content[n_content:]),
            "".join(reasoning[n_reasoning:]),
            tuple(calls[n_calls:]),
            tuple(pieces[n_pieces:]),
        )

    def finish(self, text: str = "", *, is_cut_off: bool = False) -> Delta:
        """Take the last `text`. `is_cut_off` says that the model did not end the reply itself."""
        self._scanner.has_ended, self._is_cut_off = True, is_cut_off
        return self.push(text)

    def _read(self, has_answer_grammar: bool) -> Reading[None]:
        yield from self._read_messages(has_answer_grammar)
        if not self.tool_calls:
            self._answer.prose.release_spaces()
        self._answer.prose.release_partial_stop()

    def _read_messages(self, has_answer_grammar: bool) -> Reading[None]:
        """The reasoning, if there is any, and then the answer."""
        markers = self._markers
        if markers and not markers.is_closed:
            has_opened = yield from self._scanner.take(markers.opener)
            if has_opened or markers.is_open:
                yield from self._read_reasoning(markers, has_opened=bool(has_opened))
        if has_answer_grammar:
            yield from self._read_constrained_answer()
        else:
            yield from self._read_answer()

    def _read_constrained_answer(self) -> Reading[None]:
        """Either calls or the answer, in which markers are data."""
        form, scanner = self._calls, self._scanner
        starts = filter(None, (form.opener, form.bare_start)) if form else ()
        if (yield from scanner.sees(*starts, after=SPACES)):
            yield from self._finder.read(scanner, self._answer)
        else:
            yield from scanner.until((), self._answer.write)

    def _read_answer(self) -> Reading[None]:
        """Text and calls. Reasoning may start again, and a stray closer is dropped."""
        markers, scanner, answer = self._markers, self._scanner, self._answer
        spellings = (markers.opener, markers.closer, *markers.answer_markers) if markers else ()
        while marker := (yield from self._finder.read(scanner, answer, until=spellings)):
            assert markers
            yield from scanner.read(len(marker))
            if answer.prose.is_in_code or self.stop_string:  # the answer is about the marker
                answer.write(marker)
            elif marker == markers.opener:
                yield from self._read_reasoning(markers, has_opened=True)
            else:
                answer.prose.mark()

    def _read_reasoning(self, markers: Reasoning, *, has_opened: bool) -> Reading[None]:
        """Up to the closer, which also ends a call that was drafted and left unfinished."""
        scanner, thought, inner = self._scanner, self._thought, Scanner()
        self._answer.prose.mark()
        thought.prose.mark()
        while (yield from scanner.take(markers.opener)):
            pass
        if has_opened and markers.label:
            yield from scanner.take(markers.label, after=None)
        finding = CallFinder(self._calls, self._schemas).read(inner, thought)

        def write(text: str) -> None:
            inner.feed(text)
            next(finding, None)

        closer = yield from scanner.until((markers.closer,), write)
        yield from scanner.read(len(closer))
        inner.has_ended = True
        write("")
        if closer or self._is_cut_off:
            thought.keep_drafts()
        for block in thought.take_calls():
            self._answer.add(block, "")
