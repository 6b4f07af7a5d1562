"""From a caller's JSON schema or regular expression to an expression of llguidance's Lark."""

import json
from collections.abc import Mapping
from typing import Any

from skainet.errors import ConstraintError
from skainet.text.constraints.relaxing import relax
from skainet.text.constraints.schema_parts import Schema, subschemas
from skainet.text.tokens.tokenizer import check_text

DEEPEST_SCHEMA = 100
"""Levels of JSON, two of which make a level of objects. llguidance's parser stops at 128."""
_GUIDANCE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
}
_WRAPPERS = ("response_format", "json_schema", "schema", "function", "parameters", "input_schema")
_SHAPES = {"properties", "required", "items", "prefixItems", "enum", "const"}
_CONDITIONS = {"if", "dependencies", "dependentSchemas"}
_OPENERS = {"additionalProperties", "patternProperties", "minProperties"}
_COMBINERS = {"allOf", "anyOf", "oneOf", "$ref"}


def read_schema(schema: Any) -> Schema:
    """A copy of a schema, or that of a pydantic class, without any of OpenAI's wrappers."""
    if hasattr(schema, "model_json_schema"):
        schema = _schema_of(schema)
    if not isinstance(schema, Mapping):
        raise ConstraintError("json_schema must be a dict or a pydantic class.")
    if _is_deeper(schema, DEEPEST_SCHEMA):
        raise ConstraintError(f"The schema is nested more than {DEEPEST_SCHEMA} levels deep.")
    try:
        return _unwrapped(json.loads(json.dumps(dict(schema), allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ConstraintError(f"The schema is not JSON: {error}.") from None


def schema_expression(schema: Any) -> str:
    """JSON that satisfies a schema or a pydantic class, as far as a grammar can see to that."""
    copy = read_schema(schema)
    _close_objects(copy)
    relax(copy)
    return f"%json {json.dumps(copy | {'x-guidance': _GUIDANCE})}"


def check_answer(text: str, schema: Any) -> None:
    """Raise `ConstraintError` if a finished answer breaks what its grammar could not enforce."""
    if relax(read_schema(schema)):
        try:
            answer = json.loads(text)
        except (ValueError, RecursionError):
            raise ConstraintError(
                "The answer is not whole JSON; a stop string may cut it."
            ) from None
        check_value(answer, schema, "The answer")


def check_value(value: object, schema: Any, what: str) -> None:
    """Raise `ConstraintError`, which speaks of `what`, unless `value` satisfies `schema`."""
    from skainet.text.constraints.validation import validate

    validate(value, read_schema(schema), what)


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


def _unwrapped(schema: Schema) -> Schema:
    """Read as a schema, a wrapper such as {"name": ..., "schema": ...} would allow anything."""
    if schema == {"type": "json_object"}:
        return {"type": "object"}
    wrapped = [schema[key] for key in _WRAPPERS if isinstance(schema.get(key), dict)]
    is_a_schema = schema.keys() & (_SHAPES | _OPENERS | _COMBINERS)
    return _unwrapped(wrapped[0]) if wrapped and not is_a_schema else schema


def _is_deeper(value: object, depth: int) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return False
    return not depth or any(_is_deeper(item, depth - 1) for item in value)


def _is_intersection(schema: Schema) -> bool:
    describes_keys = schema.keys() & {"properties", "required", *_OPENERS}
    if schema.keys() & {"allOf", *_CONDITIONS}:
        return True
    return len(schema.keys() & _COMBINERS) + bool(describes_keys) > 1


def _close_objects(schema: Schema) -> None:
    """Keep an object to the properties that it lists, unless it says that it takes others.

    The standard allows others by default, and a model then invents them, sometimes without end.
    Where several schemas describe one object, each may need the others' keys, so nothing changes.
    """
    parts = subschemas(schema)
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
