"""One conversation, put through a template."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from skainet.errors import TemplateError
from skainet.formats.files import quoted
from skainet.text import calls, history, reasoning
from skainet.text.added import Part
from skainet.text.masking import Mask
from skainet.text.messages import Json, all_text
from skainet.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from skainet.text.template import Template


@dataclass(frozen=True)
class Rendering:
    """The template's output, in which only the template's own control tokens are tokens."""

    parts: list[Part]
    parts_of_history: list[Part]
    """The same without the generation prompt."""
    reasoning: reasoning.Reasoning | None
    calls: calls.CallFormat | None
    """None if the template knows no tools, so that we described them in Hermes's tags."""


def render(
    tokenizer: Tokenizer, template: Template, messages: list[Json], tools: list[Json], extra: Json
) -> Rendering:
    given = all_text([messages, tools, extra], "The messages and tools")
    mask = Mask(tokenizer.control, given + template.source)
    form = calls.detect(template.source) if "tools" in template.variables else None
    variables = _spellings(tokenizer) | {"documents": None, "add_generation_prompt": True}
    variables |= mask.hide(extra) | _conversation(messages, tools, template, form, mask)
    text = template.render(variables, len(given))
    past = template.render(variables | {"add_generation_prompt": False}, len(given))
    _check_tools_are_shown(mask.reveal(text), tools)
    thought = _reasoning(tokenizer, template, text)
    if thought and thought.is_open and extra.get("enable_thinking") is False:
        # Some templates open the reasoning whatever they are told.
        text, thought = f"{text}\n{thought.closer}\n\n", None
    return Rendering(mask.split(text), mask.split(past), thought, form)


def _spellings(tokenizer: Tokenizer) -> Json:
    vocabulary = tokenizer.vocabulary
    return {f"{role}_token": vocabulary.tokens[token] for role, token in vocabulary.roles.items()}


def _conversation(
    messages: list[Json],
    tools: list[Json],
    template: Template,
    form: calls.CallFormat | None,
    mask: Mask,
) -> Json:
    """The variables `messages` and `tools`, masked, and such that the template drops nothing."""
    if form is None and (tools or "tool_calls" not in template.source):
        messages, tools = history.with_tools_as_text(messages, tools), []
    elif form and form.opener == "[TOOL_CALLS]":
        messages = history.with_short_ids(messages)
    messages = mask.hide(messages)
    if isinstance(form, calls.Pythonic) and "tool_calls" not in template.source:
        messages = history.with_calls_as_text(messages, form)
    return {"messages": messages, "tools": mask.hide(tools) or None}


def _check_tools_are_shown(text: str, tools: list[Json]) -> None:
    for name in (tool["function"]["name"] for tool in tools):
        if name not in text:
            raise TemplateError(
                f"The model's chat template leaves the tool {quoted(name)} out of the prompt."
            )


def _reasoning(tokenizer: Tokenizer, template: Template, prompt: str) -> reasoning.Reasoning | None:
    """How the reply may reason; None if the model does not, or the prompt has closed that."""
    end = prompt.rstrip()
    for form in reasoning.FORMATS:
        is_known = form.opener in template.source or form.closer in template.source
        if is_known or form.closer in tokenizer.vocabulary.ids:
            is_open = end.endswith(form.opener + form.label)
            return None if end.endswith(form.closer) else replace(form, is_open=is_open)
    return None
