"""`ChatPrompt`: the ids of a conversation, and the parser and the grammar of its reply."""

import array
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skainet.text import calls
from skainet.text.constraints.grammar import Lark
from skainet.text.fitting import prompted_tools
from skainet.text.replies import reasoning
from skainet.text.replies.channels import ChannelParser, Channels
from skainet.text.replies.parser import ReplyParser
from skainet.text.tokens.tokenizer import Tokenizer


@dataclass(frozen=True)
class ChatPrompt:
    """A conversation, ready for the model, and the means to read and to constrain its reply."""

    ids: list[int]
    history_length: int
    """How many of `ids` come before the generation prompt."""
    starts_turn: bool
    """The last message is the user's, rather than a tool's result or the start of the reply."""
    continues: bool
    """The prompt ends inside the reply, whose start the caller gave."""
    strict_schemas: calls.Schemas
    """The parameters of the strict tools."""
    picture_rows: Mapping[int, Any]
    """The `Rows` of its pictures, by their places in `ids`."""
    _tokenizer: Tokenizer
    _reasoning: reasoning.Reasoning | None
    _calls: calls.CallFormat | None
    _schemas: calls.Schemas
    _must_call: Sequence[str]
    _may_repeat: bool
    _must_answer: bool

    @property
    def constrains_calls(self) -> bool:
        """Whether a grammar holds the reply's calls to their schemas."""
        return bool(self._must_call or self.strict_schemas)

    @property
    def markers(self) -> frozenset[int]:
        """The control tokens that the parser must see spelled out; give them to `Detokenizer`."""
        spellings: list[str | None] = []
        if self._reasoning:
            spellings += self._reasoning.markers
        if self._calls:
            spellings += (self._calls.opener, self._calls.closer, *self._calls.more_markers)
        return self._tokenizer.control.spelled_in(filter(None, spellings))

    def parser(self, **options: Any) -> ReplyParser:
        """A parser for one reply."""
        salt = b"%d" % zlib.crc32(array.array("i", self.ids))
        parser = ChannelParser if isinstance(self._reasoning, Channels) else ReplyParser
        return parser(self._reasoning, self._calls, self._schemas, salt, **options)

    def grammar(self, answer: str | None = None) -> str | None:
        """llguidance's Lark grammar of the whole reply, or None if the reply is free.

        `answer` is a Lark expression for the answer alone, such as `%json {...}` or `/regex/`.
        Reasoning before it stays free, and the model may call a tool instead. Strict tools and a
        `tool_choice` that demands a call are enforced here too, so ask even without an `answer`.
        """
        if answer is None and self._must_answer:
            answer = prompted_tools.PROSE
        if answer is None and not self.constrains_calls:
            return None
        lark = Lark(self._tokenizer)
        thought = self._reasoning.grammar(lark) if self._reasoning else ""
        if self._reasoning and not self._must_call:
            answer = self._reasoning.answer_grammar(lark, answer)
        return lark.grammar(f"{thought} ({self._after_reasoning(lark, answer)})")

    def _after_reasoning(self, lark: Lark, answer: str | None) -> str:
        form, several = self._calls, self._may_repeat
        if form is None:
            assert answer is not None
            return lark.rule(answer)
        if self._must_call:
            schemas = {name: self._schemas[name] for name in self._must_call}
            return form.grammar(lark, schemas, several=several)
        if answer is not None:
            return f"{lark.rule(answer)} | {form.grammar(lark, self._schemas, several=several)}"
        # Taken for free text, reasoning could not mention the opener of a call.
        thought = self._reasoning
        unless = lark.text(thought.opener) if thought and not thought.is_closed else ""
        return form.text_or_calls(lark, self._schemas, several=several, unless=unless)
