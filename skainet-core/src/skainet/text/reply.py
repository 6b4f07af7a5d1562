"""Splits a reply, as it streams, into reasoning, content and tool calls."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from skainet.text.calls import CallFormat, Schemas
from skainet.text.history import call_id
from skainet.text.messages import Json, all_text
from skainet.text.reasoning import Reasoning
from skainet.text.stops import StopMatcher

_MAX_QUOTED_CLOSERS = 64  # each costs a pass over the call so far


@dataclass(frozen=True)
class ToolCall:
    """A function that the model wants called."""

    id: str
    name: str
    arguments: Json

    def to_openai(self) -> Json:
        """As an entry of a message's `tool_calls`, where the arguments are a JSON string."""
        function = {"name": self.name, "arguments": json.dumps(self.arguments, ensure_ascii=False)}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True)
class Delta:
    """What a piece of the reply added. It is false if that is nothing."""

    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    """Each is given whole, once it is complete and known to be well formed."""

    def __bool__(self) -> bool:
        return bool(self.content or self.reasoning or self.tool_calls)


class _Text:
    """Collects text, holding back white space at its end, which a marker would swallow."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._spaces: list[str] = []
        self._after_marker = False

    def write(self, text: str) -> None:
        if self._after_marker:
            text = text.lstrip()
        if visible := text.rstrip():
            self.pieces.append("".join(self._spaces) + visible)
            self._spaces, self._after_marker = [], False
        self._spaces.append(text[len(visible) :])

    def mark(self) -> None:
        """A marker came. White space next to it is kept only between two stretches of text."""
        if not self.pieces:
            self._spaces, self._after_marker = [], True

    def flush(self) -> None:
        self.pieces.append("".join(self._spaces))
        self._spaces = []


class ReplyParser:
    """However the reply is cut into pieces, the result is the same.

    A call that is malformed, or names no tool that was offered, stays in the content as it was
    written. Call ids depend on `salt` and the call alone, so a repeated request repeats them.
    """

    def __init__(
        self,
        reasoning: Reasoning | None = None,
        calls: CallFormat | None = None,
        schemas: Schemas | None = None,
        salt: bytes = b"",
    ) -> None:
        self.tool_calls: list[ToolCall] = []
        self._content, self._reasoning = _Text(), _Text()
        self._thought, self._calls = reasoning, calls
        self._schemas, self._salt = schemas or {}, salt
        self._matcher = StopMatcher(())
        self._held: list[str] = []  # the start of the reply, or a call, until we know what it is
        self._quoted_closers = 0
        self._ended = False
        self._state: Callable[[str], str | None] = self._at_start
        """Takes text. If it moves on to another state, it returns the text left for that."""
        if reasoning and reasoning.is_open:
            self._open_reasoning(reasoning)

    @property
    def content(self) -> str:
        return "".join(self._content.pieces)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning.pieces)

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
        content, reasoning = self._content.pieces, self._reasoning.pieces
        n_content, n_reasoning, n_calls = len(content), len(reasoning), len(self.tool_calls)
        rest: str | None = text
        while rest is not None:
            rest = self._state(rest)
        if self._ended and not self.tool_calls:
            self._content.flush()
        return Delta(
            "".join(content[n_content:]),
            "".join(reasoning[n_reasoning:]),
            tuple(self.tool_calls[n_calls:]),
        )

    def finish(self) -> Delta:
        """What was held back, now that the reply has ended."""
        self._ended = True
        return self.push("")

    def _enter(self, state: Callable[[str], str | None], until: str | None) -> None:
        self._state, self._matcher = state, StopMatcher([until] if until else [])

    def _read(self, text: str) -> tuple[str, str | None]:
        """The text before this state's marker, and once that has come, the text after it."""
        before = self._matcher.push(text)
        if self._matcher.matched:
            return before, self._matcher.rest
        return (before + self._matcher.finish() if self._ended else before), None

    def _open_reasoning(self, thought: Reasoning) -> None:
        self._reasoning.mark()
        self._enter(self._in_reasoning, thought.closer)

    def _at_start(self, text: str) -> str | None:
        """Reasoning, and a call without an opener, can only come first."""
        thought, calls = self._thought, self._calls
        text = "".join(self._held) + text
        start = text.lstrip()
        self._content.write(text[: len(text) - len(start)])
        opener = thought.opener + thought.label if thought else ""
        self._held = []
        if thought and start.startswith(opener):
            self._open_reasoning(thought)
            return start[len(opener) :]
        if opener.startswith(start) and not self._ended:
            self._held = [start]
            return None
        if calls and calls.bare_start and start.startswith(calls.bare_start):
            self._held = [""]
            self._enter(self._in_call, calls.closer)
        else:
            self._enter(self._in_content, calls.opener if calls else None)
        return start

    def _in_reasoning(self, text: str) -> str | None:
        before, rest = self._read(text)
        self._reasoning.write(before)
        if rest is not None:
            self._content.mark()
            self._thought, self._state = None, self._at_start
        return rest

    def _in_content(self, text: str) -> str | None:
        before, rest = self._read(text)
        self._content.write(before)
        if rest is not None and self._calls:
            self._held, self._quoted_closers = [self._calls.opener], 0
            self._enter(self._in_call, self._calls.closer)
        return rest

    def _in_call(self, text: str) -> str | None:
        assert self._calls is not None
        before, rest = self._read(text)
        self._held.append(before)
        if rest is None and not self._ended:
            return None
        opener, body, closer = self._held[0], "".join(self._held[1:]), self._matcher.matched or ""
        may_be_quoted = rest is not None and self._quoted_closers < _MAX_QUOTED_CLOSERS
        if may_be_quoted and self._calls.ends_in_string(body):
            self._quoted_closers += 1
            self._held.append(closer)
            self._enter(self._in_call, closer)
            return rest
        if calls := self._parsed(self._calls, body):
            self.tool_calls += calls
            self._content.mark()
        else:
            self._content.write(opener + body + closer)
        self._enter(self._in_content, self._calls.opener)
        return rest

    def _parsed(self, form: CallFormat, body: str) -> list[ToolCall]:
        try:
            calls = form.parse(body, self._schemas)
            all_text(calls, "The arguments")  # what the next turn would refuse is no call
        except (ValueError, RecursionError):
            return []
        if not all(name in self._schemas for name, _ in calls):
            return []
        return [
            ToolCall(call_id(b"%b %d %a" % (self._salt, index, call)), *call)
            for index, call in enumerate(calls, len(self.tool_calls))
        ]
