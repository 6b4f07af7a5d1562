"""A reply as a row of blocks of reasoning, text and calls, as Responses and Messages send it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import skainet
from skainet_cli.server.writer import Writer

Kind = Literal["reasoning", "text", "call"]


@dataclass
class Block:
    """A stretch of a reply's reasoning or text, or one tool call."""

    index: int
    kind: Kind
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    """Of its text, or of a call's arguments as JSON."""
    logprobs: list[skainet.TokenLogprob] = field(default_factory=list)
    is_whole: bool = True
    """False for a call that was cut off."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class BlockWriter(Writer):
    """Writes one choice. A subclass gives the events that open, continue and close a block."""

    def __init__(self, name: str, *, parallel_calls: bool) -> None:
        super().__init__(name)
        self._most_calls = None if parallel_calls else 1
        self._open: Block | None = None
        self.blocks: list[Block] = []

    @abstractmethod
    def opened(self, block: Block) -> str: ...

    @abstractmethod
    def continued(self, block: Block, text: str, logprobs: list[skainet.TokenLogprob]) -> str: ...

    @abstractmethod
    def closed(self, block: Block) -> str: ...

    def read_whole(self, completion: skainet.Completion) -> None:
        """Make the blocks of an answer that was not streamed."""
        calls = completion.tool_calls[: self._most_calls]
        if completion.reasoning:
            self._add("reasoning").pieces.append(completion.reasoning)
        if completion.text or not self.blocks + calls:
            block = self._add("text")
            block.pieces, block.logprobs = [completion.text], completion.logprobs or []
        for call in calls:
            arguments = call.to_openai()["function"]["arguments"]
            self._add("call", call.id, call.name).pieces.append(arguments)

    def part(self, index: int, chunk: skainet.Chunk) -> str:
        events = ""
        if chunk.reasoning:
            events += self._write(chunk.reasoning, "reasoning")
        if chunk.text:
            events += self._write(chunk.text, "text", logprobs=chunk.logprobs or ())
        for piece in chunk.call_pieces:
            if self._most_calls is None or piece.index < self._most_calls:
                events += self._write(piece.arguments, "call", piece.id, piece.name)
                self.blocks[-1].is_whole = piece.is_last
                events += self._close() if piece.is_last else ""
        if chunk.finish_reason:
            events += ("" if self.blocks else self._write("", "text")) + self._close()
        return events

    def _add(self, kind: Kind, call_id: str = "", name: str = "") -> Block:
        self.blocks.append(Block(len(self.blocks), kind, call_id, name))
        return self.blocks[-1]

    def _write(
        self,
        text: str,
        kind: Kind,
        call_id: str = "",
        name: str = "",
        logprobs: Sequence[skainet.TokenLogprob] = (),
    ) -> str:
        events, block = "", self._open
        if not (block and (block.kind, block.call_id) == (kind, call_id)):
            events = self._close()
            block = self._open = self._add(kind, call_id, name)
            events += self.opened(block)
        block.pieces.append(text)
        block.logprobs += logprobs
        return events + self.continued(block, text, list(logprobs))

    def _close(self) -> str:
        block, self._open = self._open, None
        return self.closed(block) if block else ""
