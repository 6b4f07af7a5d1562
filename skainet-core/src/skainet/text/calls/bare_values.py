"""Arguments that are written without quotes, so that only the schema tells their type."""

import contextlib
from collections.abc import Callable
from typing import Any

from skainet.text.calls.format import Block
from skainet.text.calls.literals import inside_string, parse_literal
from skainet.text.calls.parameters import is_free_text, text_choices
from skainet.text.chat.messages import Json, json_text
from skainet.text.constraints import schema_parts
from skainet.text.replies.scanner import Reading, Write

ReadText = Callable[[Write], Reading[None]]
"""Reads the text of a value, and passes it to a writer."""


def read_argument(block: Block, key: str, read: ReadText) -> Reading[None]:
    """Write an argument of the latest call as JSON."""
    call = block.calls[-1]
    root = block.schemas[call.name]
    listed = schema_parts.properties(root)
    schema = listed[key] if key in listed else schema_parts.other_properties(root)
    if block.is_constrained and not is_written_bare(schema):
        yield from read_parsed(read, parse_literal, call.write)
    elif schema_parts.allowed_types(root, schema) == {"string"}:
        yield from read_string(read, call.write)
    else:
        yield from read_parsed(read, lambda text: _typed(text, root, schema), call.write)


def read_string(read: ReadText, write: Write) -> Reading[None]:
    """Write a text as a JSON string, while it is being read."""
    write('"')
    yield from read(inside_string(write))
    write('"')


def read_parsed(read: ReadText, parse: Callable[[str], Any], write: Write) -> Reading[None]:
    """Read a text to its end, and write the value that it spells as JSON."""
    parts: list[str] = []
    yield from read(parts.append)
    write(json_text(parse("".join(parts))))


def is_written_bare(schema: object) -> bool:
    """Whether the grammar has the value written as it is, and not as JSON."""
    return isinstance(schema, dict) and bool(is_free_text(schema) or text_choices(schema))


def _typed(text: str, root: Json, schema: object) -> Any:
    """The value that `text` spells, or the text itself where the schema takes that as well."""
    types = schema_parts.allowed_types(root, schema)
    if text in schema_parts.listed_values(root, schema):
        return text
    with contextlib.suppress(ValueError):
        value = parse_literal(text)
        if "string" not in types:
            return value
        is_respelt = type(value) in (int, float) and json_text(value) != text.strip()  # like 1.10
        if types & schema_parts.TYPE_NAMES[type(value)] - {"string"} and not is_respelt:
            return value
    return text
