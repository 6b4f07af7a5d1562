"""What every format of tool calls provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from skainet.text.chat.messages import Json
from skainet.text.constraints.grammar import Lark
from skainet.text.replies.scanner import Reading, Scanner

Call = tuple[str, Json]
"""A function's name and its arguments."""
Schemas = Mapping[str, Json]
"""The schema of each function's arguments, by name."""


@dataclass
class PartialCall:
    """A call as far as it has been read."""

    name: str = ""
    parts: list[str] = field(default_factory=list)
    """The JSON of its arguments."""
    length: int = 0

    def write(self, text: str) -> None:
        self.parts.append(text)
        self.length += len(text)


@dataclass
class Block:
    """The calls after one opener. If one of them is malformed, all of them are text."""

    schemas: Schemas
    has_opener: bool
    is_constrained: bool
    """Whether the model writes them under the format's grammar."""
    calls: list[PartialCall] = field(default_factory=list)

    def begin(self) -> PartialCall:
        self.calls.append(PartialCall())
        return self.calls[-1]

    def name(self, name: str) -> PartialCall:
        """Name the latest call. Raises `ValueError` unless such a tool was offered."""
        if name not in self.schemas or self.calls[-1].name:
            raise ValueError("a call needs the name of one tool")
        self.calls[-1].name = name
        return self.calls[-1]


class CallFormat(ABC):
    """How one family of models writes its calls."""

    opener: str
    closer: str | None = None
    more_closers: tuple[str, ...] = ()
    """What else may end a call."""
    more_markers: tuple[str, ...] = ()
    bare_start: str | None = None
    """How a call starts in a format whose opener is optional."""
    separator: str | None = None
    """What comes between the calls of one reply, if it can have several."""

    @abstractmethod
    def read(self, scanner: Scanner, block: Block) -> Reading[None]:
        """Read the calls between the opener and the closer. Raises `ValueError` if malformed."""

    @abstractmethod
    def starts(self, schemas: Schemas) -> tuple[str, ...]:
        """How a call may start when the model has left out the opener."""

    @abstractmethod
    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        """One call of one function, without any marker around it."""

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        """One `call` and its closer, and if `several` and the format allows it, further ones."""
        one = lark.rule(f"{call} {lark.marker(self.closer) if self.closer else ''}")
        if not several or self.separator is None:
            return one
        separator = f"{lark.text(self.separator)}?" if self.separator else ""
        return f"{one} ({separator} {lark.marker(self.opener)} {one})*"

    def grammar(self, lark: Lark, schemas: Schemas, *, several: bool) -> str:
        """Valid calls of any of the functions."""
        opener = "" if self.bare_start else lark.marker(self.opener)
        return f"{opener} {self._valid_calls(lark, schemas, several)}"

    def text_or_calls(self, lark: Lark, schemas: Schemas, *, several: bool, unless: str) -> str:
        """Any reply in which all that opens a call is a valid call; `unless` is as for `Lark`."""
        calls = self._valid_calls(lark, schemas, several)
        if self.bare_start:
            bare = f"/\\s*/ {lark.text(self.bare_start)}"
            unless = f"{unless} | {bare}" if unless else bare
        text = lark.without(self.opener, unless)
        opened = f"{lark.until(self.opener, unless)} {calls}"
        if several and self.closer:
            return f"({opened})* {text}"
        return " | ".join([text, opened, calls] if self.bare_start else [text, opened])

    def _valid_calls(self, lark: Lark, schemas: Schemas, several: bool) -> str:
        calls = (self.call_grammar(lark, name, _as_object(s)) for name, s in schemas.items())
        return lark.rule(self.after_opener(lark, lark.rule(" | ".join(calls)), several))


def _as_object(schema: Json) -> Json:
    """Arguments are an object, and a function without a schema takes none."""
    return {"type": "object"} | (schema or {"properties": {}})
