"""Tool calls as the caller gets them: whole, and in pieces while they are written."""

import json
from dataclasses import dataclass

from skainet.text.calls.format import Block, PartialCall
from skainet.text.chat.messages import Json, call_id, json_text

LONG_ARGUMENTS = 80
"""Characters of JSON. A piece cannot be taken back, so a shorter free call waits for its end."""


@dataclass(frozen=True)
class ToolCall:
    """A function that the model wants called."""

    id: str
    name: str
    arguments: Json

    def to_openai(self) -> Json:
        """As an entry of a message's `tool_calls`, where the arguments are a JSON string."""
        function = {"name": self.name, "arguments": json_text(self.arguments)}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True)
class CallPiece:
    """A part of a tool call in a stream. The pieces of one call come before those of the next."""

    index: int
    """Counts the calls that the stream has begun, from 0."""
    id: str
    name: str
    arguments: str
    """The next characters of the arguments' JSON, which is not valid before the last piece."""
    is_last: bool
    """A call that is cut off, or turns out to be malformed, has no last piece and becomes text."""


class Delivery:
    """The calls of one reply. Ids depend on `salt` and a call's place, so a repeat repeats them."""

    def __init__(self, salt: bytes) -> None:
        self.calls: list[ToolCall] = []
        self.pieces: list[CallPiece] = []
        self._salt = salt
        self._open: Block | None = None
        self._n_blocks = self._n_begun = 0
        self._n_sent = 0  # parts of the open block's first call

    @property
    def is_due(self) -> bool:
        """Whether the call that is being written should go out before its end."""
        block = self._open
        if not block or not block.calls or not block.calls[0].name:
            return False
        return block.is_constrained or block.calls[0].length >= LONG_ARGUMENTS

    def begin(self, block: Block) -> None:
        self._open, self._n_sent = block, 0

    def close(self) -> None:
        """The open block, if there is one, has been delivered or has turned out to be text."""
        self._n_blocks += self._open is not None
        self._open, self._n_sent = None, 0

    def send_early(self) -> None:
        """Send what is new of the open call, but not a brace that may be its last."""
        assert self._open
        call = self._open.calls[0]
        end = len(call.parts) - (bool(call.parts) and call.parts[-1].endswith("}"))
        if any(call.parts[self._n_sent : end]):
            self._send(call, end, is_last=False)

    def add(self, block: Block) -> None:
        for call in block.calls:
            piece = self._send(call, len(call.parts), is_last=True)
            self.calls.append(ToolCall(piece.id, call.name, json.loads("".join(call.parts))))
            self.close()

    def _send(self, call: PartialCall, end: int, *, is_last: bool) -> CallPiece:
        self._n_begun += not self._n_sent
        place = b"%b %d %d %a" % (self._salt, self._n_blocks, len(self.calls), call.name)
        text, self._n_sent = "".join(call.parts[self._n_sent : end]), end
        self.pieces.append(CallPiece(self._n_begun - 1, call_id(place), call.name, text, is_last))
        return self.pieces[-1]
