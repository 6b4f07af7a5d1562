"""Finds out what a chat template refuses or drops, by rendering numbered tags in place of texts."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from skainet.text.chat.messages import Json
from skainet.text.fitting.definitions import completed, map_subschemas

if TYPE_CHECKING:
    from skainet.text.chat.template import Template

# Digits come unchanged through trimming, escaping and changes of case.
_TAG_START = "90817"
_TAG = re.compile(_TAG_START + r"\d{7}")
_QUESTION = [{"role": "user", "content": "Hello"}]
_ANY_TOOL = completed({"type": "function", "function": {"name": "f", "description": "A tool."}})
_MAX_VERDICTS = 4096

Tagger = Callable[[], str]
Verdicts = dict[bytes, bool]
"""What earlier probes of one template found, by a digest of what they rendered."""


class Probe:
    """Asks one template, with given variables. Each shape of input is rendered only once."""

    def __init__(self, template: Template, variables: Json, verdicts: Verdicts) -> None:
        self._template, self._variables, self._verdicts = template, variables, verdicts
        self._digest = hashlib.blake2b(ascii(variables).encode())

    def accepts(self, more_variables: Json) -> bool:
        """Whether the template renders a plain question with these variables too."""
        return self._shows(lambda _: more_variables)

    def shows_messages(self, messages: list[Json], *, with_tools: bool) -> bool:
        """Whether every content and call is shown. Templates are free to drop past reasoning."""

        def tagged(tag: Tagger) -> Json:
            tools = {"tools": [_tagged_tool(_ANY_TOOL, tag)]} if with_tools else {}
            return tools | {"messages": [_tagged_message(message, tag) for message in messages]}

        return self._shows(tagged)

    def shows_tool(self, tool: Json) -> bool:
        """Whether the tool's name and description are shown."""
        return self._shows(lambda tag: {"tools": [_tagged_tool(tool, tag)]})

    def shows_parameters(self, tool: Json) -> bool:
        """Whether the name, description and choices of every parameter are shown too."""

        def tagged(tag: Tagger) -> Json:
            function = _tagged_tool(tool, tag)["function"]
            if "parameters" in function:
                function["parameters"] = self._tagged_schema(function["parameters"], tag)
            return {"tools": [tool | {"function": function}]}

        return self._shows(tagged)

    def _tagged_schema(self, schema: Json, tag: Tagger) -> Json:
        schema = map_subschemas(schema, lambda inner: self._tagged_schema(inner, tag))
        schema |= {key: tag() for key in ("description", "const") if schema.get(key)}
        if isinstance(schema.get("enum"), list):
            schema["enum"] = [choice and tag() for choice in schema["enum"]]
        if isinstance(schema.get("properties"), dict):
            properties = schema["properties"].items()
            schema["properties"] = dict(self._tagged_property(n, p, tag) for n, p in properties)
        return schema

    def _tagged_property(self, name: str, schema: Any, tag: Tagger) -> tuple[str, Any]:
        """A template may skip a name that it knows, such as "type", so that name must stay."""
        if isinstance(schema, dict) and self._template.mentions(name):
            return name, schema | {"description": schema.get("description") or tag()}
        return tag(), schema

    def _shows(self, make_variables: Callable[[Tagger], Json]) -> bool:
        tags: set[str] = set()

        def tag() -> str:
            tags.add(new := f"{_TAG_START}{len(tags):07}")
            return new

        variables = {"messages": _QUESTION} | make_variables(tag)
        digest, spelled = self._digest.copy(), ascii(variables)
        digest.update(spelled.encode())
        if (verdict := self._verdicts.get(key := digest.digest())) is None:
            text = self._template.try_render(self._variables | variables, len(spelled))
            verdict = text is not None and tags.issubset(_TAG.findall(text))
            if len(self._verdicts) >= _MAX_VERDICTS:
                self._verdicts.clear()
            self._verdicts[key] = verdict
        return verdict


def _tagged_message(message: Json, tag: Tagger) -> Json:
    tagged = message | {
        key: "Hm." for key in ("reasoning", "reasoning_content", "thinking") if message.get(key)
    }
    content = message["content"]
    if isinstance(content, str):
        tagged["content"] = _tagged_strings(content, tag)
    else:
        tagged["content"] = [
            part | {"text": _tagged_strings(part["text"], tag)} if "text" in part else part
            for part in content
        ]
    if "tool_calls" in message:
        tagged["tool_calls"] = [
            call | {"function": _tagged_strings(call["function"], tag)}
            for call in message["tool_calls"]
        ]
    return tagged


def _tagged_strings(value: Any, tag: Tagger) -> Any:
    if isinstance(value, dict):
        return {key: _tagged_strings(item, tag) for key, item in value.items()}
    if isinstance(value, list):
        return [_tagged_strings(item, tag) for item in value]
    return tag() if isinstance(value, str) and value.strip() else value


def _tagged_tool(tool: Json, tag: Tagger) -> Json:
    function = tool["function"]
    tags = {key: tag() for key in ("name", "description") if function.get(key)}
    return tool | {"function": function | tags}
