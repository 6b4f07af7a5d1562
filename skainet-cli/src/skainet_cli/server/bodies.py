"""Reads the bodies of requests, refusing only what would make the answer wrong.

A field with one sensible meaning gets that meaning. An unknown one is ignored and logged once,
unless it looks like a misspelt option or is known to change the answer. Ranges, messages and
tools are checked by the model's own calls.
"""

import asyncio
import difflib
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import from_json
from starlette.requests import Request

import skainet
from skainet_cli.foreign_options import NEUTRAL_VALUES, SYNONYMS, changes_answer
from skainet_cli.inputs import with_whole_numbers
from skainet_cli.server import sizes
from skainet_cli.server.errors import ApiError, invalid, unsupported
from skainet_cli.server.log import log_once
from skainet_cli.server.wire import Json, encode

Text = str | list[int]

_MAX_FIELDS = 200
_LONGEST_NAME = 60
_MAX_WRONG_LETTERS = 3
_LOOK_ALIKES = frozenset({"mode", "models", "speed", "prompt_id"})
"""Fields of real clients that resemble an option, and cannot change the answer."""


class Body(BaseModel):
    """A JSON object in a request. `null` stands for the default."""

    model_config = ConfigDict(extra="allow", strict=True)

    synonyms: ClassVar[Mapping[str, str]] = {}
    """Other names that clients have for a field."""
    neutral_values: ClassVar[Mapping[str, Any]] = {}
    """Fields that would change the answer, each with the one value at which it does not."""

    @classmethod
    async def read(cls, request: Request) -> Self:
        return await asyncio.to_thread(cls._parse, await request.body())

    @classmethod
    def _parse(cls, body: bytes) -> Self:
        sizes.check_unparsed_text(body)
        try:
            data = from_json(body.decode("utf-8-sig"), allow_inf_nan=False)
        except ValueError as error:
            raise ApiError(400, f"The body is not valid JSON: {error}.") from None
        if not isinstance(data, dict):
            raise ApiError(400, "The body must be a JSON object.")
        sizes.check_parsed_text(body, data)
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise _refusal(error) from None

    @classmethod
    def field_names(cls) -> set[str]:
        return {field.alias or name for name, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _keep_known_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if len(data) > _MAX_FIELDS:
            raise ApiError(400, f"An object in the body has more than {_MAX_FIELDS} fields.")
        names = cls.field_names()
        given = {name: value for name, value in data.items() if value is not None}
        for synonym, name in cls.synonyms.items():
            if synonym in given:
                given[name] = given.pop(synonym)
        for name in sorted(given.keys() - names):
            cls._ignore_or_refuse(name[:_LONGEST_NAME], given.pop(name), names)
        return with_whole_numbers(given)

    @classmethod
    def _ignore_or_refuse(cls, name: str, value: object, names: Collection[str]) -> None:
        if name in cls.neutral_values:
            if changes_answer(value, cls.neutral_values[name]):
                raise unsupported(name)
        elif name not in _LOOK_ALIKES and (meant := _meant(name, [*names, *cls.synonyms])):
            raise unsupported(name, f"did you mean {meant!r}? If not, leave it out")
        else:
            log_once(f"The parameter {name!r} has no effect here, and is ignored.")


def _meant(name: str, names: Collection[str]) -> str | None:
    """The known name that this one is a misspelling of, if any."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    known = {letters(other): other for other in names}
    swapped = [other for other in known if sorted(other) == sorted(letters(name))]
    near = swapped or difflib.get_close_matches(letters(name), known, 1, cutoff=0.84)
    return known[near[0]] if swapped or (near and _is_slip(letters(name), near[0])) else None


def _is_slip(written: str, meant: str) -> bool:
    """Whether they differ in a few letters. Long names look alike although a whole word differs."""
    edits = difflib.SequenceMatcher(a=written, b=meant).get_opcodes()
    sizes = (max(i2 - i1, j2 - j1) for kind, i1, i2, j1, j2 in edits if kind != "equal")
    return sum(sizes) <= _MAX_WRONG_LETTERS


def _refusal(error: ValidationError) -> ApiError:
    first = error.errors()[0]
    path = [str(part)[:_LONGEST_NAME] for part in first["loc"]]
    if first["type"] != "missing":
        return invalid(path[0], first["msg"])
    param = ".".join(path)
    message = f"The parameter {param!r} is missing."
    return ApiError(400, message, code="missing_required_parameter", param=param)


_OPTIONS = skainet.OPTIONS.keys() - {"logprobs", "prompt_logprobs"}  # each dialect has its own
_SWITCHED_OFF = {"max_tokens": ((-1, -2), None), "top_k": ((-1,), 0), "seed": ((-1,), None)}
"""The values by which other servers switch an option off, and what that is here."""


class Sampling(Body):
    """A body that may hold any option of `skainet.OPTIONS`, and say whose request it is."""

    user: str = ""
    safety_identifier: str = ""

    synonyms = {**SYNONYMS, "temp": "temperature"}
    neutral_values = {
        **NEUTRAL_VALUES,
        **dict.fromkeys(("chat_template", "lora", "audio", "prompt_logprobs", "n_probs")),
        **dict.fromkeys(("image_data", "images")),
    }

    @classmethod
    def field_names(cls) -> set[str]:
        return super().field_names() | _OPTIONS

    def options(self, *identities: object) -> Json:
        """The options of the model's call. Any difference in who asks makes another salt."""
        options = dict(self.model_extra or {})
        for name, (values, off) in _SWITCHED_OFF.items():
            if options.get(name) in values:
                options[name] = off
        if isinstance(stops := options.get("stop"), str | list):  # forms send blank fields
            options["stop"] = [s for s in ([stops] if isinstance(stops, str) else stops) if s != ""]
        if options.get("logit_bias") == []:
            del options["logit_bias"]
        who = [options.get("cache_salt", ""), self.user, self.safety_identifier]
        return options | {"cache_salt": encode([*who, *filter(None, identities)])}


def texts_of(given: str | list[Any], param: str, most: int) -> list[Text]:
    """The entries of a parameter that is a text, token ids, or a list of either."""
    texts = [given] if isinstance(given, str) or _is_ids(given) else given
    if not all(isinstance(text, str) or (text and _is_ids(text)) for text in texts):
        raise invalid(param, "it must be a text, token ids, or a list of either, and none empty")
    if len(texts) > most:
        raise invalid(param, f"it has {len(texts)} entries, but this request may have {most}")
    return texts


def _is_ids(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {int}
