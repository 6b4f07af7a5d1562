"""From a caller's JSON schema or regular expression to an expression of llguidance's Lark."""

import json
from collections.abc import Mapping
from typing import Any

from skainet.errors import ConstraintError
from skainet.text.tokenizer import check_text

DEEPEST_SCHEMA = 100
"""Levels of JSON, two of which make a level of objects. llguidance's parser stops at 128."""
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_OPENERS = {"additionalProperties", "patternProperties", "minProperties"}
_COMBINERS = {"allOf", "anyOf", "oneOf", "$ref"}


def schema_expression(schema: Any) -> str:
    """JSON that satisfies a schema or a pydantic class."""
    if hasattr(schema, "model_json_schema"):
        schema = _schema_of(schema)
    if not isinstance(schema, Mapping):
        raise ConstraintError("json_schema must be a dict or a pydantic class.")
    if _is_deeper(schema, DEEPEST_SCHEMA):
        raise ConstraintError(f"The schema is nested more than {DEEPEST_SCHEMA} levels deep.")
    try:
        copy = json.loads(json.dumps({**schema, "x-guidance": _SPACING}, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConstraintError(f"The schema is not JSON: {error}.") from None
    _close_objects(copy)
    return f"%json {json.dumps(copy)}"


def regex_expression(regex: str) -> str:
    r"""Text that matches a pattern whole. As in JSON schemas, \d and \w stand for ASCII."""
    import llguidance

    check_text(regex, "regex")
    return f"/{llguidance.regex_to_lark(regex, 'dw')}/" if regex else '""'


def _schema_of(model: Any) -> Any:
    try:
        return model.model_json_schema()
    except Exception as error:  # of many types, as the class's own hooks run too
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ConstraintError(f"The pydantic class has no JSON schema: {cause}.") from error


def _is_deeper(value: object, depth: int) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return False
    return not depth or any(_is_deeper(item, depth - 1) for item in value)


def _subschemas(schema: object) -> list[dict[str, Any]]:
    """A schema and all schemas in it."""
    if isinstance(schema, list):
        return [found for item in schema for found in _subschemas(item)]
    if not isinstance(schema, dict):
        return []
    inner = [schema.get(key) for key in ("items", "prefixItems", *_OPENERS, *_COMBINERS)]
    for key in ("properties", "$defs", "definitions"):
        if isinstance(named := schema.get(key), dict):
            inner.extend(named.values())
    return [schema, *_subschemas(inner)]


def _is_intersection(schema: dict[str, Any]) -> bool:
    describes_keys = schema.keys() & {"properties", "required", *_OPENERS}
    return "allOf" in schema or len(schema.keys() & _COMBINERS) + bool(describes_keys) > 1


def _close_objects(schema: dict[str, Any]) -> None:
    """Keep an object to the properties that it lists, unless it says that it takes others.

    The standard allows others by default, and a model then invents them, sometimes without end.
    Where several schemas describe one object, each may need the others' keys, so nothing changes.
    """
    parts = _subschemas(schema)
    if any(map(_is_intersection, parts)):
        return
    for part in parts:
        listed, required = part.get("properties"), part.get("required", [])
        is_plain = isinstance(listed, dict) and isinstance(required, list)
        if (
            is_plain
            and not part.keys() & _OPENERS
            and all(str(k) in part["properties"] for k in required)
        ):
            part["additionalProperties"] = False
