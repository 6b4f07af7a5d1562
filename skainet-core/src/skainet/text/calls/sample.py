"""A sample call, to see whether a format reads what a template writes."""

from collections.abc import Callable
from dataclasses import dataclass

from skainet.text.calls.format import Block, CallFormat
from skainet.text.calls.literals import parse_literal
from skainet.text.chat.messages import Json
from skainet.text.replies.scanner import Reading, Scanner

_NAME, _ID, _QUESTION, _VALUE = "look_up", "c00000001", "Which entry?", "entry90817"
_ARGUMENTS = {"key": _VALUE, "limit": 2}
_SCHEMA = {
    "type": "object",
    "properties": {
        "key": {"type": "string", "description": "A key."},
        "limit": {"type": "integer", "description": "A limit."},
    },
    "required": ["key"],
}
_CALL = {"id": _ID, "type": "function", "function": {"name": _NAME, "arguments": _ARGUMENTS}}
_FUNCTION = {"name": _NAME, "description": "A tool.", "parameters": _SCHEMA}

_MESSAGES = [
    {"role": "user", "content": _QUESTION},
    {"role": "assistant", "content": "", "reasoning_content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _ID, "name": _NAME, "content": "None."},
]


@dataclass(frozen=True)
class Sample:
    """What a template writes after a question: the generation prompt, and a turn with a call."""

    prompt: str
    turn: str

    @property
    def shows_call(self) -> bool:
        return _VALUE in self.turn

    def is_read_by(self, form: CallFormat) -> bool:
        """Whether the format reads exactly the call that was given."""
        before = self.turn.partition(_VALUE)[0]
        if form.opener in before:
            return _reads(form, self.turn.partition(form.opener)[2])
        return bool(form.bare_start) and _reads(form, self.turn.removeprefix(self.prompt))


def rendered_sample(render: Callable[[Json], str | None]) -> Sample | None:
    """The sample as `render` writes it from a template's variables, or None if it refuses."""
    tools = {"tools": [{"type": "function", "function": _FUNCTION}]}
    prompt, turn = (render(tools | {"messages": m}) for m in (_MESSAGES[:1], _MESSAGES))
    if prompt is None or turn is None:
        return None
    return Sample(prompt.rpartition(_QUESTION)[2], turn.rpartition(_QUESTION)[2])


def _reads(form: CallFormat, text: str) -> bool:
    scanner = Scanner.of_whole(text)
    block = Block({_NAME: _SCHEMA}, has_opener=True, is_constrained=False)

    def read() -> Reading[None]:
        yield from form.read(scanner, block)
        if form.closer:
            yield from scanner.expect(form.closer)

    try:
        next(read(), None)
        calls = [(call.name, parse_literal("".join(call.parts))) for call in block.calls]
    except ValueError:
        return False
    return calls == [(_NAME, _ARGUMENTS)]
