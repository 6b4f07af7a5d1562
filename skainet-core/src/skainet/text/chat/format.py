"""From messages and tools to a `ChatPrompt`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from skainet.errors import ArgumentError, TemplateError
from skainet.text import calls
from skainet.text.chat.efforts import Effort
from skainet.text.chat.messages import Json, Messages, read_messages, read_tool_choice, read_tools
from skainet.text.chat.pictures import PictureFormat, PlacedPictures, Rows
from skainet.text.chat.prompt import ChatPrompt
from skainet.text.chat.prompt_encoder import PromptEncoder
from skainet.text.chat.rendering import Conversation, Renderer
from skainet.text.fitting import prompted_tools
from skainet.text.tokens.tokenizer import Tokenizer


class ChatFormat:
    """Makes a model's chat prompts. Its template is compiled on first use."""

    def __init__(self, tokenizer: Tokenizer, pictures: PictureFormat | None = None) -> None:
        self._tokenizer, self._pictures = tokenizer, pictures
        self._renderers: dict[str, Renderer] = {}
        self._encoder = PromptEncoder(tokenizer)

    def clear_cache(self) -> None:
        """Forget the ids of earlier prompts' texts."""
        self._encoder.known_texts.clear()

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
        salt: str | None = None,
    ) -> ChatPrompt:
        """The prompt for the assistant's next turn. A string is one message from the user.

        `template_kwargs` are more variables for the template, and win over those that
        `reasoning` sets. `check_size` sees the rendered text, and may refuse to have it tokenized.
        Long texts and pictures that have come with this `salt` before are not read again.
        """
        offered = read_tools(tools)
        must_call = read_tool_choice(tool_choice, [tool["function"]["name"] for tool in offered])
        if tool_choice == "none":
            offered = []
        functions = [tool["function"] for tool in offered]
        schemas = {function["name"]: function.get("parameters", {}) for function in functions}
        if not self._tokenizer.vocabulary.templates:  # a template would not make it see
            self._placed_pictures(read_messages(messages, lambda _: True), salt)
        renderer = self._renderer(with_tools=bool(offered))
        variables = _read_template_kwargs(template_kwargs)
        history = read_messages(messages, renderer.template.mentions)
        continues = _read_continuation(continue_final_message, history[-1])
        pictures = self._placed_pictures(history, salt)
        rendering = renderer.render(
            Conversation(history, offered, variables, reasoning, continues, pictures)
        )
        if check_size:
            check_size("".join(part for part in rendering.parts if isinstance(part, str)))
        ids, history_length = self._encoder.encode(
            rendering.parts, rendering.parts_of_history, salt
        )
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

    def _placed_pictures(self, history: list[Json], salt: str | None) -> PlacedPictures | None:
        if all(isinstance(message["content"], str) for message in history):
            return None
        if not self._pictures:
            raise ArgumentError("Images need a model with a vision tower.")
        return PlacedPictures(self._pictures, salt)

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
