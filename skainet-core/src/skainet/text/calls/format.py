"""What every format of tool calls provides."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NoReturn

from skainet.text.grammar import Lark
from skainet.text.messages import Json

Call = tuple[str, Json]
"""A function's name and its arguments."""
Schemas = Mapping[str, Json]
"""The schema of each function's arguments, by name."""


class CallFormat(ABC):
    """How one family of models writes its calls."""

    opener: str
    closer: str | None = None
    """Without one, calls run to the end of the reply."""
    more_markers: tuple[str, ...] = ()
    bare_start: str | None = None
    """A reply that starts with this may be a call although it has no opener."""
    separator: str | None = None
    """What comes between the calls of one reply, if it can have several."""

    @abstractmethod
    def parse(self, body: str, schemas: Schemas) -> list[Call]:
        """The calls between the opener and the closer. Raises `ValueError` if malformed."""

    @abstractmethod
    def call_grammar(self, lark: Lark, name: str, schema: Json) -> str:
        """One call of one function, without any marker around it."""

    def ends_in_string(self, body: str) -> bool:
        """Whether a closer after `body` is only part of an argument."""
        return re.sub(r"\\.", "", body).count('"') % 2 == 1

    def after_opener(self, lark: Lark, call: str, several: bool) -> str:
        """One `call` and its closer, and if `several` and the format allows it, further ones."""
        one = lark.rule(f"{call} {lark.marker(self.closer) if self.closer else ''}")
        if not several or self.separator is None:
            return one
        separator = lark.text(self.separator) if self.separator else ""
        return f"{one} ({separator} {lark.marker(self.opener)} {one})*"

    def grammar(self, lark: Lark, schemas: Schemas, *, several: bool) -> str:
        """Valid calls of any of the functions."""
        opener = "" if self.bare_start else lark.marker(self.opener)
        return f"{opener} {self._valid_calls(lark, schemas, several)}"

    def text_or_calls(self, lark: Lark, schemas: Schemas, *, several: bool, unless: str) -> str:
        """Any reply in which all that opens a call is a valid call; `unless` is as for `Lark`."""
        calls = self._valid_calls(lark, schemas, several)
        if self.bare_start:
            bare = f"/\\s*/ {lark.text(self.bare_start)}"
            unless = f"{unless} | {bare}" if unless else bare
        text = lark.without(self.opener, unless)
        opened = f"{lark.until(self.opener, unless)} {calls}"
        if several and self.closer:
            return f"({opened})* {text}"
        return " | ".join([text, opened, calls] if self.bare_start else [text, opened])

    def _valid_calls(self, lark: Lark, schemas: Schemas, several: bool) -> str:
        calls = (self.call_grammar(lark, name, _as_object(s)) for name, s in schemas.items())
        return lark.rule(self.after_opener(lark, lark.rule(" | ".join(calls)), several))


def _as_object(schema: Json) -> Json:
    """Arguments are an object, and a function without a schema takes none."""
    return {"type": "object"} | (schema or {"properties": {}})


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _finite(number: str) -> float:
    return value if math.isfinite(value := float(number)) else _refuse(number)


JSON = json.JSONDecoder(strict=False, parse_constant=_refuse, parse_float=_finite)
"""Allows line breaks inside strings, which models write, but not NaN, which no client reads."""


PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
"""Templates print these as Python does, so models write them so."""


def json_call(value: Any) -> Call:
    """From {"name": ..., "arguments": ...} and its variants."""
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ValueError("a call needs a name")
    keys = value.keys() - {"name", "type", "id"}
    if keys not in (set(), {"arguments"}, {"parameters"}):
        raise ValueError("a call has only a name and arguments")
    arguments = value[keys.pop()] if keys else {}
    if isinstance(arguments, str):
        arguments = JSON.decode(arguments)
    if not isinstance(arguments, dict):
        raise ValueError("arguments must be an object")
    return value["name"], arguments
