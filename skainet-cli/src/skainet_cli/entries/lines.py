"""One entry of an input file, as it stands in the file."""

import json
import math
from typing import Any, NamedTuple

import skainet

Json = dict[str, Any]

LONGEST_LINE = 8 << 20
_DEEPEST = 200


class Line(NamedTuple):
    """A line that is not blank. A table's row or an array's item is written as a line of JSON."""

    position: int
    """Among such lines, from 0."""
    number: int
    """Of the line of the file where it starts, from 1."""
    text: str
    is_json: bool
    fault: str = ""
    """Why it cannot be used, if that is known already."""
    text_field: str = "prompt"
    """The field that a line of plain text stands for."""

    def fields(self) -> Json:
        """The line's fields by name. Raises `ArgumentError` if it cannot be read."""
        if self.fault:
            raise skainet.ArgumentError(self.fault)
        if len(self.text) > LONGEST_LINE:
            raise skainet.ArgumentError(f"The line has more than {LONGEST_LINE} characters.")
        try:
            self.text.encode()
        except UnicodeEncodeError:
            raise skainet.ArgumentError("The line is not UTF-8; save the file as UTF-8.") from None
        fields = _parsed(self.text) if self.is_json else {self.text_field: self.text}
        if not isinstance(fields, dict):
            example = json.dumps({self.text_field: "Hello"})
            raise skainet.ArgumentError(f"The line must be an object, such as {example}.")
        return fields


def _check_writable(value: object, depth: int = 0) -> None:
    """Refuse what not every reader of JSON takes, since fields are copied into the record."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is not finite")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_writable(item, depth + 1)


def _parsed(text: str) -> object:
    try:
        fields = json.loads(text.lstrip("\ufeff"))  # files joined by `cat` keep their BOMs
        _check_writable(fields)
    except json.JSONDecodeError as error:
        raise skainet.ArgumentError(
            f"The line is not valid JSON ({error.msg}: column {error.colno}); in a file with "
            "JSON, each line must be one object."
        ) from None
    except RecursionError:
        raise skainet.ArgumentError(f"The line is nested over {_DEEPEST} levels deep.") from None
    except ValueError as error:
        raise skainet.ArgumentError(f"The line is not valid JSON: {error}.") from None
    return fields
