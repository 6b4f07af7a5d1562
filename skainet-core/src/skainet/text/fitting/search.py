"""Fits a conversation to a template, changing as little as lets all of it reach the prompt."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from skainet.text.calls import CallFormat, JsonList, Pythonic
from skainet.text.chat.messages import Json
from skainet.text.fitting import definitions, history, prompted_tools, turns
from skainet.text.fitting.probe import Probe

Repair = Callable[[list[Json]], list[Json]]


class Fitted(NamedTuple):
    """A conversation that its template shows whole."""

    messages: list[Json]
    tools: list[Json]
    calls: CallFormat | None
    """None if the template is not given the tools, so that we describe them ourselves."""


def fit(
    probe: Probe, messages: list[Json], tools: list[Json], form: CallFormat | None
) -> Fitted | None:
    """The conversation in a shape that the template shows whole, or None if there is none."""
    if form or not tools:
        shown = [fitted for tool in tools if (fitted := _fit_tool(probe, tool))]
        if len(shown) == len(tools) and (whole := _fit_messages(probe, messages, form, tools)):
            return Fitted(whole, shown, form)
    if not tools:
        return None
    whole = _fit_messages(probe, prompted_tools.with_tools_as_text(messages, tools), None, [])
    return Fitted(whole, [], None) if whole else None


def _fit_tool(probe: Probe, tool: Json) -> Json | None:
    if probe.shows_parameters(tool):
        return tool
    inlined = definitions.inlined(tool)
    if probe.shows_parameters(inlined):
        return inlined
    schemas: list[Json] = [inlined["function"]["parameters"], {}]
    described = (definitions.described(tool, schema) for schema in schemas)
    return next(filter(probe.shows_tool, described), None)


def _repairs(form: CallFormat | None) -> list[Repair]:
    """Every way to reshape a history, from the mildest to the last resort."""
    own_calls = (
        [partial(history.with_calls_in_content, form=form)]
        if isinstance(form, JsonList | Pythonic)
        else []
    )
    of_turns: list[Repair] = [
        turns.with_repeats_joined,
        turns.with_bridges,
        turns.with_empty_reasoning,
    ]
    return [
        turns.without_empty_messages,
        turns.with_one_system_message,
        history.with_results_matched,
        history.with_short_ids,
        history.with_arguments_as_objects,
        *own_calls,
        history.with_single_calls,
        history.with_text_before_calls,
        turns.with_system_as_user,
        *of_turns,
        prompted_tools.with_calls_as_text,
        *of_turns,
        turns.as_transcript,
        turns.with_content_as_parts,
    ]


def _fit_messages(
    probe: Probe, messages: list[Json], form: CallFormat | None, tools: list[Json]
) -> list[Json] | None:
    """Apply repairs until the template shows everything, then undo those that were not needed."""
    is_whole = partial(probe.shows_messages, with_tools=bool(tools))
    if is_whole(messages):
        return messages
    applied: list[Repair] = []
    repaired = messages
    for repair in _repairs(form):
        before, repaired = repaired, repair(repaired)
        if repaired != before:
            applied.append(repair)
            if is_whole(repaired):
                break
    else:
        return None
    for index in reversed(range(len(applied) - 1)):
        fewer = applied[:index] + applied[index + 1 :]
        if is_whole(milder := _repaired(messages, fewer)):
            applied, repaired = fewer, milder
    return repaired


def _repaired(messages: list[Json], repairs: Sequence[Repair]) -> list[Json]:
    for repair in repairs:
        messages = repair(messages)
    return messages
