"""What a JSON schema says once its references and combinations are followed.

Schemas come from callers unchecked, so a part of the wrong shape counts as absent.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

TYPE_NAMES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}
"""The types of JSON Schema that a Python value has."""
DEFINITIONS = ("$defs", "definitions")
"""The keywords under which a schema keeps the parts that it refers to."""
_ALL_TYPES = frozenset[str]().union(*TYPE_NAMES.values())
_OF_STRINGS = {"pattern", "minLength", "maxLength"}
_CHOICES = ("anyOf", "oneOf")
_WITH_SCHEMAS = (
    "items",
    "prefixItems",
    "additionalItems",
    "additionalProperties",
    "allOf",
    *_CHOICES,
)
_WITH_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def referenced(root: Schema, ref: object) -> Any:
    """The part of `root` that a `$ref` points to, or None."""
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        return None
    part: Any = root
    for step in unquote(ref).split("/")[1:]:
        if isinstance(part, list):
            part = {str(index): item for index, item in enumerate(part)}
        part = _as(dict, part).get(step.replace("~1", "/").replace("~0", "~"))
    return part


def subschemas(schema: object) -> list[Schema]:
    """A schema and all schemas in it that a grammar is made of."""
    if isinstance(schema, list):
        return [found for item in schema for found in subschemas(item)]
    if not isinstance(schema, dict):
        return []
    named = [inner for key in _WITH_NAMED_SCHEMAS for inner in _as(dict, schema.get(key)).values()]
    return [schema, *subschemas([*map(schema.get, _WITH_SCHEMAS), *named])]


def branches(root: Schema, schema: object, combiners: tuple[str, ...]) -> Iterator[Schema]:
    """`schema`, and each schema that it reaches through `$ref` and `combiners`, once."""
    seen, waiting = set(), [schema]
    while waiting:
        if isinstance(part := waiting.pop(), dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            inner = [item for key in combiners for item in _as(list, part.get(key))]
            waiting += reversed([referenced(root, part.get("$ref")), *inner])


def properties(root: Schema) -> dict[str, Any]:
    """The schema of each property that an object may have, wherever `root` lists it."""
    found: dict[str, list[Any]] = {}
    for part in branches(root, root, ("allOf", *_CHOICES)):
        for name, inner in _as(dict, part.get("properties")).items():
            found.setdefault(name, []).append(inner)
    has_choices = any(key in part for part in branches(root, root, ("allOf",)) for key in _CHOICES)
    combiner = "anyOf" if has_choices else "allOf"
    return {name: each[0] if len(each) == 1 else {combiner: each} for name, each in found.items()}


def other_properties(root: Schema) -> Schema:
    """The schema of the properties that `root` does not list by name."""
    options: list[Any] = []
    for part in branches(root, root, ("allOf", *_CHOICES)):
        options += _as(dict, part.get("patternProperties")).values()
        options += [part["additionalProperties"]] if part.get("additionalProperties") else []
    return {"anyOf": options} if options else {}


def listed_values(root: Schema, schema: object) -> list[Any]:
    """The values that `schema` names in any `enum` or `const`."""
    values = []
    for part in branches(root, schema, ("allOf", *_CHOICES)):
        values += _listed(part)
    return values


def allowed_types(root: Schema, schema: object) -> frozenset[str]:
    """The types that `schema` allows; all of them where it leaves the type open."""
    known: dict[int, frozenset[str]] = {}

    def of(part: object) -> frozenset[str]:
        if not isinstance(part, dict):
            return frozenset() if part is False else _ALL_TYPES
        if id(part) not in known:
            known[id(part)] = frozenset()  # a cycle adds nothing
            types = _own_types(part) & of(referenced(root, part.get("$ref")))
            types = types.intersection(*map(of, _as(list, part.get("allOf"))))
            for options in filter(None, (_as(list, part.get(key)) for key in _CHOICES)):
                types &= frozenset().union(*map(of, options))
            known[id(part)] = types | {"null"} if part.get("nullable") is True else types
        return known[id(part)]

    return of(schema)


def _own_types(schema: Schema) -> frozenset[str]:
    named = schema.get("type")
    types = _ALL_TYPES & set(map(str, named if isinstance(named, list) else [named]))
    if "number" in types:
        types |= {"integer"}
    if values := _listed(schema):
        of_values = frozenset().union(*(TYPE_NAMES.get(type(value), ()) for value in values))
        return (types & of_values) or types or of_values
    return types or (frozenset({"string"}) if schema.keys() & _OF_STRINGS else _ALL_TYPES)


def _listed(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(_as(list, schema.get("enum")))


def _as(kind: type, value: object) -> Any:
    return value if isinstance(value, kind) else kind()
