"""Grammars for formats that write each argument by itself, and strings in a way of their own."""

from collections.abc import Callable

from skainet.errors import ConstraintError
from skainet.text.chat.messages import Json
from skainet.text.constraints import schema_parts
from skainet.text.constraints.grammar import Lark
from skainet.text.constraints.schema_parts import DEFINITIONS
from skainet.text.constraints.schemas import read_schema

_NOTES = {"title", "description", "default", "examples", "deprecated", "$schema", "$id", "$comment"}


def keywords(schema: Json) -> set[str]:
    """The keys of a schema that constrain its value."""
    return schema.keys() - _NOTES - set(DEFINITIONS)


def definitions(schema: Json) -> Json:
    """What a part of `schema` needs in order to stand alone."""
    return {key: schema[key] for key in DEFINITIONS if key in schema}


def _with_references_defined(schema: Json) -> Json:
    """A copy whose references all point into `definitions`; zod's point at other parameters."""
    root, added = read_schema(schema), {}
    for number, part in enumerate(schema_parts.subschemas(root)):
        target = schema_parts.referenced(root, ref := part.get("$ref"))
        if target is not None and not str(ref).startswith(tuple(f"#/{d}/" for d in DEFINITIONS)):
            added[f"reference-{number}"] = target
            part["$ref"] = f"#/$defs/reference-{number}"
    given = root.get("$defs", {})
    return root | {"$defs": given | added} if added and isinstance(given, dict) else root


def is_free_text(schema: Json) -> bool:
    """Whether a schema allows every string, and nothing else."""
    return schema.get("type") == "string" and keywords(schema) == {"type"}


def text_choices(schema: Json) -> list[str]:
    """The strings that a schema allows, if it does nothing but list them."""
    choices = schema.get("enum", [])
    is_listing = (
        keywords(schema) - {"type"} == {"enum"} and schema.get("type", "string") == "string"
    )
    return choices if is_listing and _is_list_of_strings(choices) else []


def _is_list_of_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _read_properties(schema: Json) -> tuple[dict[str, Json], list[str]]:
    """The schema of each parameter that may be given, and the names of those that must be."""
    parts = list(schema_parts.branches(schema, schema, ("allOf",)))
    given = schema_parts.properties(schema)
    lists = [part.get("required", []) for part in parts]
    is_sound = all(isinstance(part.get("properties", {}), dict) for part in parts)
    is_sound &= all(isinstance(inner, dict | bool) for inner in given.values())
    if not is_sound or not all(map(_is_list_of_strings, lists)):
        raise ConstraintError(
            "A tool's 'properties' must map names to schemas, and 'required' must list names."
        )
    required = [name for names in lists for name in names]
    unlisted = {name: True for name in required if name not in given}
    allowed = {name: inner for name, inner in (given | unlisted).items() if inner is not False}
    return {name: {} if inner is True else inner for name, inner in allowed.items()}, required


def parameters_grammar(
    lark: Lark, schema: Json, parameter: Callable[[str, Json], str], separator: str = ""
) -> str:
    """The required parameters and any of the others, in the schema's order.

    What the schema says of the parameters together, such as `minProperties`, is not enforced.
    """
    schema = _with_references_defined(schema)
    properties, required = _read_properties(schema)
    gap = lark.text(separator) if separator else ""
    # Working backwards: what can follow when nothing has been written yet, and when something has.
    first = later = lark.rule('""')
    for name, inner in reversed(properties.items()):
        this = lark.rule(parameter(name, inner | definitions(schema)))
        is_optional = name not in required
        first = lark.rule(f"{this} {later}" + (f" | {first}" if is_optional else ""))
        later = lark.rule(f"({gap} {this}){'?' if is_optional else ''} {later}")
    return first
