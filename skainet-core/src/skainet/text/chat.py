"""From messages and tools to the ids of a prompt, and to what its reply will look like."""

import array
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from skainet.errors import ArgumentError, TemplateError
from skainet.formats.files import quoted
from skainet.text import calls, reasoning
from skainet.text.added import Part
from skainet.text.grammar import Lark
from skainet.text.messages import (
    Json,
    Messages,
    read_messages,
    read_tool_choice,
    read_tools,
)
from skainet.text.rendering import render
from skainet.text.reply import ReplyParser
from skainet.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from skainet.text.template import Template


@dataclass(frozen=True)
class ChatPrompt:
    """A conversation, ready for the model, and the means to read and to constrain its reply."""

    ids: list[int]
    history_length: int
    """How many of `ids` come before the generation prompt."""
    _tokenizer: Tokenizer
    _reasoning: reasoning.Reasoning | None
    _calls: calls.CallFormat | None
    _schemas: calls.Schemas
    _must_call: Sequence[str]
    _may_repeat: bool
    _is_strict: bool

    @property
    def markers(self) -> frozenset[int]:
        """The control tokens that the parser must see spelled out; give them to `Detokenizer`."""
        spellings: list[str | None] = []
        if self._reasoning:
            spellings += (self._reasoning.opener, self._reasoning.closer)
        if self._calls:
            spellings += (self._calls.opener, self._calls.closer, *self._calls.more_markers)
        control = self._tokenizer.control.ids
        return frozenset(control[s] for s in spellings if s is not None and s in control)

    def parser(self) -> ReplyParser:
        """A parser for one reply."""
        salt = b"%d" % zlib.crc32(array.array("i", self.ids))
        return ReplyParser(self._reasoning, self._calls, self._schemas, salt)

    def grammar(self, answer: str | None = None) -> str | None:
        """llguidance's Lark grammar of the whole reply, or None if the reply is free.

        `answer` is a Lark expression for the answer alone, such as `%json {...}` or `/regex/`.
        Reasoning before it stays free, and the model may call a tool instead. Strict tools and a
        `tool_choice` that demands a call are enforced here too, so ask even without an `answer`.
        """
        if answer is None and not self._must_call and not self._is_strict:
            return None
        lark = Lark(self._tokenizer)
        thought = self._reasoning.grammar(lark) if self._reasoning else ""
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
        unless = lark.text(self._reasoning.opener) if self._reasoning else ""
        return form.text_or_calls(lark, self._schemas, several=several, unless=unless)


class ChatFormat:
    """A model's way of holding a conversation. Its template is compiled on first use."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._templates: dict[str, Template] = {}

    def prompt(
        self,
        messages: Messages,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> ChatPrompt:
        """The prompt for the assistant's next turn. A string is one message from the user.

        `template_kwargs` are more variables for the template. With `enable_thinking` false among
        them, a model that reasons answers at once.
        """
        offered = read_tools(tools)
        schemas = {t["function"]["name"]: t["function"].get("parameters", {}) for t in offered}
        must_call = read_tool_choice(tool_choice, list(schemas))
        if tool_choice == "none":
            offered, schemas = [], {}
        template = self._template(with_tools=bool(offered))
        extra = _read_template_kwargs(template_kwargs)
        conversation = read_messages(messages, template.source)
        rendering = render(self._tokenizer, template, conversation, offered, extra)
        ids, history_length = self._encode(rendering.parts, rendering.parts_of_history)
        _check_reads_messages(template)
        return ChatPrompt(
            ids,
            history_length,
            _tokenizer=self._tokenizer,
            _reasoning=rendering.reasoning,
            _calls=(rendering.calls or calls.Hermes()) if offered else None,
            _schemas=schemas,
            _must_call=must_call,
            # A model that was not trained on tools would go on repeating its call.
            _may_repeat=bool(rendering.calls) and tool_choice in (None, "auto", "required"),
            _is_strict=any(tool["function"].get("strict") for tool in offered),
        )

    def _template(self, *, with_tools: bool) -> "Template":
        from skainet.text.template import Template

        sources = self._tokenizer.vocabulary.templates
        name = "tool_use" if with_tools and "tool_use" in sources else "default"
        if not sources.get(name):
            raise TemplateError(
                "The model has no chat template; use its instruction-tuned version, "
                "or give it plain text with `generate` or `--raw`."
            )
        if name not in self._templates:
            self._templates[name] = Template(sources[name])
        return self._templates[name]

    def _encode(self, whole: list[Part], past: list[Part]) -> tuple[list[int], int]:
        """The ids, and how many of them `past`, which lacks the generation prompt, starts with."""
        ids = self._tokenizer.encode_parts(whole)
        if not ids:
            raise TemplateError("The model's chat template gives an empty prompt.")
        if self._tokenizer.vocabulary.add_bos:
            ids = self._tokenizer.with_bos(ids)
        differing = (i for i, (a, b) in enumerate(zip(whole, past, strict=False)) if a != b)
        n_shared = next(differing, len(past))
        return ids, max(0, len(ids) - len(self._tokenizer.encode_parts(whole[n_shared:])))


def _check_reads_messages(template: "Template") -> None:
    """Any text is valid Jinja, even an error page that was saved under the template's name."""
    if "messages" not in template.variables:
        raise TemplateError(
            f"The model's chat template, {quoted(template.source)}, never reads the messages; "
            "download it again."
        )


def _read_template_kwargs(given: object) -> Json:
    extra = {} if given is None else given
    if not isinstance(extra, Mapping) or "messages" in extra or "tools" in extra:
        raise ArgumentError(
            "template_kwargs must be a dict of variables, but not messages or tools."
        )
    return dict(extra)
