"""Checks a finished answer or call against its JSON schema, with `jsonschema`."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import Any

import jsonschema
import referencing
import regex
from jsonschema import ValidationError

from skainet.errors import ConstraintError
from skainet.text.constraints.schema_parts import Schema

_PATTERN_SECONDS = 1.0  # a look-ahead needs backtracking, which can take for ever
_LONGEST_CAUSE = 300
_Errors = Iterator[ValidationError]


def validate(value: object, schema: Schema, what: str) -> None:
    """Raise `ConstraintError` unless `value` satisfies `schema`. Nothing is ever fetched."""
    try:
        draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        rules = {key: rule for key, rule in schema.items() if key != "$schema"}
        validator = _extended(draft)(rules, registry=referencing.Registry())
        failure = next(validator.iter_errors(value), None)
    except Exception as error:  # of many types, as the schema itself has not been checked
        cause = str(error).partition("\n")[0][:_LONGEST_CAUSE].rstrip(".")
        raise ConstraintError(f"{what} cannot be checked against the schema: {cause}.") from error
    if failure:
        raise ConstraintError(
            f"{what} breaks the schema's {failure.validator} at {failure.json_path}: "
            f"{failure.message[:_LONGEST_CAUSE]}. Ask for it in the prompt too, or try again."
        )


@cache
def _extended(draft: Any) -> Any:
    """A validator that reads keywords as the grammar does."""
    earlier = jsonschema.Draft7Validator.VALIDATORS

    def items(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        keywords = earlier if isinstance(rule, list) else draft.VALIDATORS
        return keywords["items"](validator, rule, value, schema)

    keywords: Schema = {"pattern": _pattern, "multipleOf": _multiple_of, "items": items}
    keywords["dependencies"] = earlier["dependencies"]
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _pattern(_: object, pattern: str, value: object, __: object) -> _Errors:
    r"""Python's `re` knows neither \p{L} nor a time limit."""
    if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _multiple_of(_: object, step: float, value: Any, __: object) -> _Errors:
    """In decimal: as floats, 0.07 is no multiple of 0.01."""
    if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step!r}")
