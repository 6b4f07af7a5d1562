"""Arguments that are written without quotes, so that only the schema tells their type."""

import contextlib
from collections.abc import Callable
from typing import Any

from skainet.text.calls.format import Block
from skainet.text.calls.literals import as_json, inside_string, parse_literal
from skainet.text.calls.parameters import is_free_text, text_choices
from skainet.text.chat.messages import Json
from skainet.text.constraints import schema_parts
from skainet.text.replies.scanner import Reading, Write


def read_argument(block: Block, key: str, read: Callable[[Write], Reading[None]]) -> Reading[None]:
    """Write an argument of the latest call as JSON. `read` passes its text to a writer."""
    draft = block.drafts[-1]
    root = block.schemas[draft.name]
    listed = schema_parts.properties(root)
    schema = listed[key] if key in listed else schema_parts.other_properties(root)
    is_json = block.is_constrained and not is_written_bare(schema)
    if not is_json and schema_parts.allowed_types(root, schema) == {"string"}:
        draft.write('"')
        yield from read(inside_string(draft.write))
        draft.write('"')
    else:
        parts: list[str] = []
        yield from read(parts.append)
        text = "".join(parts)
        draft.write(as_json(parse_literal(text) if is_json else _typed(text, root, schema)))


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
        is_respelt = type(value) in (int, float) and as_json(value) != text.strip()  # like 1.10
        if types & schema_parts.TYPE_NAMES[type(value)] - {"string"} and not is_respelt:
            return value
    return text
