"""What the fields of a line mean. One that names an option is honoured, or is an error."""

import difflib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import skainet
from skainet_cli.entries.layout import Layout
from skainet_cli.entries.lines import Json
from skainet_cli.foreign_options import NEUTRAL_VALUES, SYNONYMS, changes_answer
from skainet_cli.inputs import with_whole_numbers

_DECIMAL_COMMA = re.compile(r"-?\d+,(?!\d{3}$)\d+")  # 1,000 could be either
_SYNONYMS = {
    **SYNONYMS,
    "reasoning_effort": "reasoning",
    "chat_template_kwargs": "template_kwargs",
    "system_prompt": "system",
    "image": "images",
}
_NEUTRAL_VALUES = {
    **NEUTRAL_VALUES,
    "echo": False,
    "parallel_tool_calls": True,
    "do_sample": True,
    "num_beams": 1,
    "functions": None,
}
_OWN = ("id", "prompt", "messages", "images", "system", "response_format", "top_logprobs")
_TEXT_FIELDS = ("id", "prompt", "system", "suffix", "regex", "cache_salt")
_TEXT_OR_LIST = ("stop", "messages", "images")


@dataclass(frozen=True)
class Request:
    """What a line asks of the model."""

    prompt: str | None
    messages: Any
    images: list[str]
    """Paths or `data:` URLs, beside any in the messages."""
    system: str | None
    options: Json


@cache
def _option_names() -> frozenset[str]:
    return skainet.ChatOptions.__optional_keys__ | skainet.RawOptions.__optional_keys__


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


@cache
def _names() -> dict[str, str]:
    """Every known field, by its letters."""
    names = {name: name for name in (*_option_names(), *_OWN, *_NEUTRAL_VALUES)} | _SYNONYMS
    return {_letters(spelling): name for spelling, name in names.items()}


@lru_cache(maxsize=1024)
def known_name(key: str) -> str | None:
    """The field that a key stands for, in any letter case: "Max Tokens" is "max_tokens"."""
    return _names().get(_letters(key))


@lru_cache(maxsize=1024)
def _misspelt(key: str) -> str | None:
    """The option that an unknown key is a letter away from. A short word is near too many."""
    options = (
        each for each, name in _names().items() if len(each) > 8 and name not in _NEUTRAL_VALUES
    )
    near = difflib.get_close_matches(_letters(key), options, 1, cutoff=0.9)
    return _names()[near[0]] if near else None


def spelled_value(text: str) -> object:
    """The value that a text spells in JSON, or as a spreadsheet does; or else the text itself."""
    bare = text.strip()
    if _DECIMAL_COMMA.fullmatch(bare):
        bare = bare.replace(",", ".")
    for parse in (json.loads, lambda text: json.loads(text.lower()), float):
        with suppress(ValueError, RecursionError):
            return parse(bare)
    return text


def _typed(column: str, cell: str) -> object:
    """Read a table's cell as its column's type. A text that looks like a value stays a text."""
    name = known_name(column)
    if name is None or name in _TEXT_FIELDS:
        return cell
    value = spelled_value(cell)
    return cell if name in _TEXT_OR_LIST and not isinstance(value, list) else value


def _row_fields(cells: Mapping[str, str]) -> Json:
    return {column: _typed(column, cell) for column, cell in cells.items() if cell.strip()}


LAYOUT = Layout(
    required=("prompt", "messages"),
    known_name=known_name,
    row_fields=_row_fields,
    hint="give it such a header, or name it .txt to make each line a prompt",
)


def flattened(fields: Json) -> Json:
    """The fields, with those of a `body` among them, as in a line of OpenAI's Batch API."""
    if not isinstance(body := fields.get("body"), dict) or fields.keys() & {"prompt", "messages"}:
        return fields
    named = {"id": fields["custom_id"]} if "custom_id" in fields else {}
    return named | {key: value for key, value in fields.items() if key != "body"} | body


def passed_through(fields: Json) -> Json:
    """What a record repeats of its line: the id, and the fields that mean nothing to the job."""
    ids = [value for key, value in fields.items() if known_name(key) == "id"]
    extra = {key: value for key, value in fields.items() if not known_name(key)}
    return ({"id": ids[0]} if ids else {}) | ({"extra": extra} if extra else {})


def request_of(fields: Json) -> Request:
    """Read a line's fields. Raises `ArgumentError` for one that cannot be honoured."""
    given = _by_known_name(fields)
    for name, option in skainet.OPTIONS.items():
        if option.kind in (int, float, bool) and isinstance(given.get(name), str):
            given[name] = spelled_value(given[name])
    given = with_whole_numbers(given)
    for name, value in given.items():
        if name in _NEUTRAL_VALUES and changes_answer(value, _NEUTRAL_VALUES[name]):
            raise skainet.ArgumentError(f"A job cannot honour {name}={value!r}; leave it out.")
    prompt, system = given.get("prompt"), given.get("system")
    if ("prompt" in given) == ("messages" in given):
        raise skainet.ArgumentError('The line must have either "prompt" or "messages".')
    if "prompt" in given and not (prompt and isinstance(prompt, str)):
        raise skainet.ArgumentError("The prompt must be a string, and not empty.")
    if not isinstance(system, str | None):
        raise skainet.ArgumentError("The system message must be a string.")
    return Request(prompt, given.get("messages"), _images(given), system or None, _options(given))


def _images(given: Json) -> list[str]:
    images = given.get("images", [])
    images = images if isinstance(images, list) else [images]
    if not all(isinstance(image, str) for image in images):
        raise skainet.ArgumentError("An image must be a path or a data: URL, or a list of them.")
    return [image.strip() for image in images if image.strip()]


def _by_known_name(fields: Json) -> Json:
    given: Json = {}
    for key, value in fields.items():
        if value is None:
            continue
        if (name := known_name(key)) is None:
            if near := _misspelt(key):
                raise skainet.ArgumentError(f"There is no option {key!r}; did you mean {near!r}?")
        elif given.setdefault(name, value) != value:
            raise skainet.ArgumentError(f"The line gives {name} twice, the second time as {key!r}.")
    return given


def _options(given: Json) -> Json:
    """The keyword arguments of the model's call, with OpenAI's two forms of their own."""
    options = {name: given[name] for name in given.keys() & _option_names()}
    if "top_logprobs" in given and (given["top_logprobs"] or given.get("logprobs")):
        options["logprobs"] = given["top_logprobs"]
    match given.get("response_format"):
        case None | {"type": "text"}:
            pass
        case _ if "json_schema" in options:
            raise skainet.ArgumentError("Give either json_schema or response_format, not both.")
        case {"type": "json_object"}:
            options["json_schema"] = {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            options["json_schema"] = schema
        case _:
            raise skainet.ArgumentError(
                'response_format must have the type "text", "json_object" or "json_schema", the '
                'last with "json_schema": {"schema": ...}.'
            )
    return options
