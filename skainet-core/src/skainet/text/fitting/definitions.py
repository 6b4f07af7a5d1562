"""Tool definitions, rewritten for templates that show only part of a JSON schema."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from skainet.text.chat.messages import MAX_DEPTH, Json, json_text
from skainet.text.constraints.schema_parts import DEFINITIONS, referenced

_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", *DEFINITIONS)
_BRANCHES = ("anyOf", "oneOf", "allOf")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "if", "then", "else", *_BRANCHES)
_MAX_SCHEMAS = 2000  # references can multiply a schema's size at every level


def map_subschemas(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy of the schema, with `change` applied to each schema directly inside it."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value) if isinstance(value, dict) else value

    result = schema | {key: changed(schema[key]) for key in _SCHEMAS if key in schema}
    for key in _NAMED_SCHEMAS:
        if isinstance(schema.get(key), dict):
            result[key] = {name: changed(inner) for name, inner in schema[key].items()}
    return result


def completed(tool: Json) -> Json:
    """The tool with the optional keys that some templates take for granted."""
    function = tool["function"]
    parameters = {"type": "object", "properties": {}} | function.get("parameters", {})
    return _with(tool, description=function.get("description", ""), parameters=parameters)


def inlined(tool: Json) -> Json:
    """The tool with each `$ref` replaced by its target, and "X or null" written as a nullable X.

    Parameters that are recursive, or would grow too large, stay as they are.
    """
    root = tool["function"].get("parameters", {})
    n_schemas = 0

    def inline(schema: Json, depth: int) -> Json:
        nonlocal n_schemas
        n_schemas += 1
        if n_schemas > _MAX_SCHEMAS or depth > MAX_DEPTH // 2:
            raise LookupError("the references do not end")
        rest = {key: value for key, value in schema.items() if key not in ("$ref", *DEFINITIONS)}
        if "$ref" in schema:
            if not isinstance(target := referenced(root, schema["$ref"]), dict):
                raise LookupError("a reference leads nowhere")
            return inline(target | rest, depth + 1)
        return _flattened(map_subschemas(rest, lambda inner: inline(inner, depth + 1)))

    with suppress(LookupError):
        tool = _with(tool, parameters=inline(root, 0))
    return completed(tool)


def described(tool: Json, parameters: Json) -> Json:
    """The tool with its whole schema in its description, and `parameters` in the schema's place."""
    function = completed(tool)["function"]
    text = f"{function['description']}\nJSON schema of its arguments: "
    description = text.lstrip() + json_text(function["parameters"])
    return completed(_with(tool, description=description, parameters=parameters))


def _with(tool: Json, **fields: Any) -> Json:
    return tool | {"function": tool["function"] | fields}


def _flattened(schema: Json) -> Json:
    """A choice of one type, or of one type and null, as that type."""
    if isinstance(types := schema.get("type"), list) and len(types) == 2 and "null" in types:
        return schema | {"type": types[types[0] == "null"], "nullable": True}
    for key in _BRANCHES:
        branches = schema[key] if isinstance(schema.get(key), list) else []
        match [branch for branch in branches if branch != {"type": "null"}]:
            case [dict(only)] if not only.keys() & schema.keys() - {"title"}:
                nullable = {"nullable": True} if len(branches) > 1 else {}
                return only | {name: schema[name] for name in schema if name != key} | nullable
    return schema
