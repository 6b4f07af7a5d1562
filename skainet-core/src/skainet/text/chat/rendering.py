"""Puts one conversation through a template."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn

from skainet.errors import TemplateError
from skainet.formats.files import quoted
from skainet.text import calls
from skainet.text.calls.sample import rendered_sample
from skainet.text.chat import efforts
from skainet.text.chat.masking import Mask
from skainet.text.chat.messages import Json, all_text
from skainet.text.fitting.probe import Probe, Verdicts
from skainet.text.fitting.search import fit
from skainet.text.replies import reasoning
from skainet.text.replies.channels import CHANNELS
from skainet.text.tokens.added import Part
from skainet.text.tokens.tokenizer import Tokenizer

if TYPE_CHECKING:
    from skainet.text.chat.pictures import PlacedPictures
    from skainet.text.chat.template import Template

_CUT = "END_OF_THE_UNFINISHED_MESSAGE"


@dataclass(frozen=True)
class Conversation:
    """Checked messages and tools, and how they are to be rendered."""

    messages: list[Json]
    tools: list[Json]
    variables: Json
    reasoning: bool | efforts.Effort | None
    continues: bool
    """The last message is the start of the reply."""
    pictures: PlacedPictures | None = None
    """If the messages have any."""


@dataclass(frozen=True)
class Rendering:
    """The template's output, in which only the template's own control tokens are tokens."""

    parts: list[Part]
    parts_of_history: list[Part]
    """The same without the generation prompt."""
    reasoning: reasoning.Reasoning | None
    calls: calls.CallFormat | None
    """None if the template knows no tools, so that we described them in Hermes's tags."""


class Renderer:
    """Renders conversations with one template, and remembers what probing it has shown."""

    def __init__(self, tokenizer: Tokenizer, template: Template) -> None:
        self.template = template
        self._tokenizer = tokenizer
        self._format = self._reasoning_format()
        self._verdicts: Verdicts = {}

    @cached_property
    def _calls(self) -> calls.CallFormat | None:
        """The format in which the template writes calls, if it takes tools and we can read that."""
        if "tools" not in self.template.variables:
            return None
        variables = self._variables(Conversation([], [], {}, None, False), {})
        sample = rendered_sample(lambda given: self.template.try_render(variables | given, 0))
        return calls.detect(self.template.source, sample)

    def render(self, conversation: Conversation) -> Rendering:
        """The prompt for the reply, with every text of the messages and tools in it."""
        data = [conversation.messages, conversation.tools, conversation.variables]
        given = all_text(data, "The messages and tools")
        pictures = conversation.pictures
        marker = pictures.marker if pictures else None
        mask = Mask(self._tokenizer.control, given + self.template.source, marker)
        split = partial(pictures.split, split=mask.split) if pictures else mask.split
        messages, tools, extra = mask.hide(data)
        if pictures:
            messages = pictures.tagged(messages)
        if self._format:
            messages = self._format.history(messages)
        variables = self._variables(conversation, extra)
        start = messages[-1]["content"]
        if conversation.continues:
            messages[-1]["content"] += f"{_CUT} "
        fitted = fit(self._probe(variables), messages, tools, self._calls)
        if fitted is None:
            self._explain(variables | {"messages": messages}, len(given))
        variables |= {"messages": fitted.messages, "tools": fitted.tools or variables["tools"]}
        if pictures:
            variables["messages"] = self._with_pictures(pictures, variables, len(given))
        text = self.template.render(variables, len(given))
        if conversation.continues:
            text = _cut_off(text, start)
            parts, thought = split(text), self._reasoning_after(mask.reveal(start), text)
            return Rendering(parts, parts, thought, fitted.calls)
        past = self.template.render(variables | {"add_generation_prompt": False}, len(given))
        thought = self._reasoning(text)
        if thought and variables.get("enable_thinking") is False:
            text += thought.skipping()  # some templates let the model reason whatever they are told
            thought = self._reasoning(text)
        return Rendering(split(text), split(past), thought, fitted.calls)

    def _with_pictures(self, pictures: PlacedPictures, variables: Json, size: int) -> list[Json]:
        """The fitted messages, in a form in which the template marks each picture."""
        probe = self._probe(variables | {"messages": []})
        return pictures.shown(
            variables["messages"],
            lambda messages: self.template.try_render(variables | {"messages": messages}, size),
            partial(probe.shows_messages, with_tools=False),
        )

    def _probe(self, variables: Json) -> Probe:
        return Probe(self.template, variables, self._verdicts)

    def _variables(self, conversation: Conversation, extra: Json) -> Json:
        """The variables of a conversation with no messages or tools. The caller's own win."""
        vocabulary, effort = self._tokenizer.vocabulary, conversation.reasoning
        ours = vocabulary.template_variables()
        ours |= {
            "documents": None,
            "tools": None,
            "add_generation_prompt": not conversation.continues,
        }
        ours |= efforts.switch_variables(effort, self.template.variables)
        probe = self._probe(ours | extra)
        if not probe.accepts({}):  # a template made for tools may use these without asking
            usual: list[Json] = [{"tools": []}, {"functions": "", "datetime": str(date.today())}]
            ours |= next((more for more in usual if probe.accepts(more)), {})
        probe, known = self._probe(ours | extra), self._format.efforts if self._format else ()
        ours |= efforts.effort_variables(effort, self.template.variables, probe, known)
        return ours | extra

    def _explain(self, variables: Json, size: int) -> NoReturn:
        """Raise the reason why no shape of a conversation gets through the template."""
        if not self.template.render(variables, size):
            raise TemplateError("The model's chat template gives an empty prompt.")
        if "messages" not in self.template.variables:
            # Any text is valid Jinja, even an error page that was saved under the template's name.
            raise TemplateError(
                f"The model's chat template, {quoted(self.template.source)}, never reads the "
                "messages; download it again."
            )
        raise TemplateError(
            "The model's chat template leaves the text of the messages out of the prompt; "
            "give another one as `chat_template`."
        )

    def _reasoning_format(self) -> reasoning.Reasoning | None:
        source, ids = self.template.source, self._tokenizer.vocabulary.ids
        if CHANNELS.is_used_by(source):
            return CHANNELS
        for form in reasoning.FORMATS:
            if form.opener in source or form.closer in source or form.closer in ids:
                return form
        return None

    def _reasoning(self, prompt: str) -> reasoning.Reasoning | None:
        """How the reply to a prompt may reason; None if the model does not."""
        return self._format.after(prompt) if self._format else None

    def _reasoning_after(self, start: str, prompt: str) -> reasoning.Reasoning | None:
        """The same for a reply that begins with `start`, which may stop inside its reasoning."""
        form = self._reasoning(prompt)
        if form is None or not start.strip():
            return form
        is_open = start.lstrip().startswith(form.opener) and form.closer not in start
        return replace(form, is_open=is_open, is_closed=not is_open)


def _cut_off(text: str, start: str) -> str:
    """The prompt up to the end of the unfinished message, trimmed if the template trims."""
    before, found, after = text.rpartition(_CUT)
    if not found:
        raise TemplateError("The model's chat template leaves the message to continue out.")
    return before if after.startswith(" ") or not start.strip() else before.rstrip()
