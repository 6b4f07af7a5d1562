"""From messages and tools to the ids of a prompt, and to what its reply will look like."""

import array
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skainet.errors import ArgumentError, TemplateError
from skainet.text import calls
from skainet.text.chat.efforts import Effort
from skainet.text.chat.messages import Json, Messages, read_messages, read_tool_choice, read_tools
from skainet.text.chat.pictures import PictureFormat, PlacedPictures, Rows
from skainet.text.chat.rendering import Conversation, Renderer
from skainet.text.constraints.grammar import Lark
from skainet.text.fitting import prompted_tools
from skainet.text.replies import reasoning
from skainet.text.replies.channels import ChannelParser, Channels
from skainet.text.replies.parser import ReplyParser
from skainet.text.tokens.added import Part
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


class ChatFormat:
    """Makes a model's chat prompts. Its template is compiled on first use."""

    def __init__(self, tokenizer: Tokenizer, pictures: PictureFormat | None = None) -> None:
        self._tokenizer, self._pictures = tokenizer, pictures
        self._renderers: dict[str, Renderer] = {}

    def prompt(
        self,
        messages: Messages,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
        reasoning: bool | Effort | None = None,
        continue_final_message: bool | None = None,
        check_size: Callable[[str], None] | None = None,
    ) -> ChatPrompt:
        """The prompt for the assistant's next turn. A string is one message from the user.

        `template_kwargs` are more variables for the template, and win over those that
        `reasoning` sets. `check_size` sees the rendered text, and may refuse to have it tokenized.
        """
        offered = read_tools(tools)
        must_call = read_tool_choice(tool_choice, [tool["function"]["name"] for tool in offered])
        if tool_choice == "none":
            offered = []
        functions = [tool["function"] for tool in offered]
        schemas = {function["name"]: function.get("parameters", {}) for function in functions}
        if not self._tokenizer.vocabulary.templates:  # a template would not make it see
            self._placed_pictures(read_messages(messages, lambda _: True))
        renderer = self._renderer(with_tools=bool(offered))
        variables = _read_template_kwargs(template_kwargs)
        history = read_messages(messages, renderer.template.mentions)
        continues = _read_continuation(continue_final_message, history[-1])
        pictures = self._placed_pictures(history)
        rendering = renderer.render(
            Conversation(history, offered, variables, reasoning, continues, pictures)
        )
        if check_size:
            check_size("".join(part for part in rendering.parts if isinstance(part, str)))
        ids, history_length = self._encode(rendering.parts, rendering.parts_of_history)
        picture_rows: Mapping[int, Rows] = {}
        if pictures:
            history_length = len(pictures.with_rows(ids[:history_length])[0])
            ids, picture_rows = pictures.with_rows(ids)
        is_prompted = bool(offered) and not rendering.calls
        must_answer = is_prompted and not must_call and prompted_tools.is_stuck(history)
        if must_answer:
            functions = []
        return ChatPrompt(
            ids,
            history_length,
            starts_turn=history[-1]["role"] == "user",
            continues=continues,
            strict_schemas={f["name"]: schemas[f["name"]] for f in functions if f.get("strict")},
            picture_rows=picture_rows,
            _tokenizer=self._tokenizer,
            _reasoning=rendering.reasoning,
            _calls=(rendering.calls or calls.Hermes()) if functions else None,
            _schemas=schemas,
            _must_call=must_call,
            # A model that was not trained on tools would go on repeating its call.
            _may_repeat=bool(rendering.calls) and tool_choice in (None, "auto", "required"),
            _must_answer=must_answer,
        )

    def _placed_pictures(self, history: list[Json]) -> PlacedPictures | None:
        if all(isinstance(message["content"], str) for message in history):
            return None
        if not self._pictures:
            raise ArgumentError("Images need a model with a vision tower.")
        return PlacedPictures(self._pictures)

    def _renderer(self, *, with_tools: bool) -> Renderer:
        from skainet.text.chat.template import Template

        sources = self._tokenizer.vocabulary.templates
        name = "tool_use" if with_tools and "tool_use" in sources else "default"
        if not sources.get(name):
            raise TemplateError(
                "The model has no chat template; use its instruction-tuned version, give one as "
                "`chat_template`, or give it plain text with `generate` or `--raw`."
            )
        if name not in self._renderers:
            self._renderers[name] = Renderer(self._tokenizer, Template(sources[name]))
        return self._renderers[name]

    def _encode(self, whole: list[Part], past: list[Part]) -> tuple[list[int], int]:
        """The ids, and how many of them `past`, which lacks the generation prompt, starts with."""
        differing = (i for i, (a, b) in enumerate(zip(whole, past, strict=False)) if a != b)
        n_shared = next(differing, min(len(whole), len(past)))
        # A text is tokenized with the token before it, or it would pass for the start of a prompt.
        overlap = int(n_shared > 0 and isinstance(whole[n_shared - 1], int))
        shared = self._tokenizer.encode_parts(whole[:n_shared])
        rest = self._tokenizer.encode_parts(whole[n_shared - overlap :])[overlap:]
        if not (ids := shared + rest):
            raise TemplateError("The model's chat template gives an empty prompt.")
        if self._tokenizer.vocabulary.add_bos:
            ids = self._tokenizer.with_bos(ids)
        return ids, len(ids) - len(rest)


def _read_continuation(wanted: object, last: Json) -> bool:
    if not isinstance(wanted, bool | None):
        raise ArgumentError(f"continue_final_message must be True or False, not {wanted!r:.60}.")
    if wanted and (last["role"] != "assistant" or "tool_calls" in last):
        raise ArgumentError(
            "continue_final_message needs a last message from the assistant, without tool calls."
        )
    return bool(wanted)


def _read_template_kwargs(given: object) -> Json:
    extra = {} if given is None else given
    if not isinstance(extra, Mapping) or "messages" in extra or "tools" in extra:
        raise ArgumentError(
            "template_kwargs must be a dict of variables, but not messages or tools."
        )
    return dict(extra)
