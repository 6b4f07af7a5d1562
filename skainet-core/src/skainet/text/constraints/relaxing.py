"""Takes out of a JSON schema what a grammar cannot enforce, so that it allows more, never less."""

import json
from functools import lru_cache

from skainet.text.constraints.schema_parts import Schema, subschemas

_BEYOND_A_GRAMMAR = {
    *("uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems"),
    *("propertyNames", "dependencies", "dependentRequired", "dependentSchemas"),
    *("unevaluatedProperties", "not", "if", "then", "else", "$dynamicRef", "$recursiveRef"),
}
# llguidance takes these with some values and not with others, so it is asked. For each: the type
# that it is about.
_DOUBTFUL = {
    "format": "string",
    "pattern": "string",
    "multipleOf": "number",
    "patternProperties": "object",
    "minProperties": "object",
    "maxProperties": "object",
}


def relax(schema: Schema) -> bool:
    """Change `schema` in place. Tells whether answers must be checked against the original."""
    needs_check = False
    for part in subschemas(schema):
        _list_property_names(part)
        dropped = part.keys() & _BEYOND_A_GRAMMAR
        dropped |= {key for key in part.keys() & _DOUBTFUL if not _is_enforceable(part, key)}
        if "patternProperties" in dropped:
            part.pop("additionalProperties", None)  # which would now apply to those too
        for key in dropped:
            del part[key]
        # A format is only a note, and a oneOf is enforced as an anyOf.
        needs_check |= bool(dropped - {"format"}) or "oneOf" in part
    return needs_check


def _list_property_names(part: Schema) -> None:
    """Say which keys a mapping takes in a way that a grammar follows, or few answers would pass."""
    if part.keys() & {"properties", "patternProperties"}:
        return
    values = part.get("additionalProperties", True)
    match part.get("propertyNames"):
        case {"enum": list(names)} if not isinstance(values, dict) or len(str(values)) < 1000:
            part["properties"] = dict.fromkeys(map(str, names), values)  # each is a copy
        case {"pattern": str(pattern)}:
            part["patternProperties"] = {pattern: values}
        case _:
            return
    part["additionalProperties"] = False


def _is_enforceable(part: Schema, key: str) -> bool:
    sample = {"type": _DOUBTFUL[key], key: part[key]}
    if key == "patternProperties" and isinstance(part[key], dict):
        sample[key] = dict.fromkeys(part[key], True)
    elif sample["type"] == "object" and isinstance(part.get("properties"), dict):
        sample["properties"] = dict.fromkeys(part["properties"], True)
        sample["required"] = part.get("required", [])
    return _compiles(json.dumps(sample))


@lru_cache(maxsize=256)
def _compiles(schema: str) -> bool:
    from llguidance import LLMatcher

    has_failed, _ = LLMatcher.validate_grammar_with_warnings(f"start: %json {schema}")
    return not has_failed
