"""The options of a generation, each written once: its type, meaning, default and range.

To add an option, add a field to `Options`. The checks, the flags of the command line and the
fields of the server follow from it. This module imports no NumPy, so that `--help` stays quick.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any, Self, TypedDict

from skainet.errors import ArgumentError, unknown_option

MAX_STOPS = 1024
MAX_LOGPROBS = 64
_LARGEST_BIAS = 1e30  # as good as infinite, and still a float32 when a logit is added


@dataclass(frozen=True)
class Option:
    """Describes one field of `Options`, for the checks and for front ends."""

    kind: type
    """`int`, `float`, `bool` or `str`; `list` for strings, and `dict` for a mapping."""
    help: str
    default: Any = None
    least: float = 0
    most: float = math.inf


class Options(TypedDict, total=False):
    """The keyword arguments of every call that generates. None stands for the default."""

    max_tokens: Annotated[int | None, Option(int, "Default: until the turn ends.")]
    temperature: Annotated[
        float | None,
        Option(float, "0 is greedy. Sampling defaults are the model's own.", 0.7, most=10**6),
    ]
    top_k: Annotated[int | None, Option(int, "Sample from the N likeliest tokens.", 0)]
    top_p: Annotated[
        float | None, Option(float, "Sample from this much of the probability.", 1.0, most=1)
    ]
    min_p: Annotated[
        float | None, Option(float, "Drop tokens below this share of the likeliest.", 0.0, most=1)
    ]
    repetition_penalty: Annotated[float | None, Option(float, "1 is no penalty.", 1.0, 1e-3, 10**6)]
    presence_penalty: Annotated[
        float | None, Option(float, "0 is no penalty.", 0.0, -(10**6), 10**6)
    ]
    frequency_penalty: Annotated[
        float | None, Option(float, "0 is no penalty.", 0.0, -(10**6), 10**6)
    ]
    logit_bias: Annotated[
        Mapping[int, float] | Mapping[str, float] | None,
        Option(dict, "Numbers to add to the logits, by token id.", MappingProxyType({})),
    ]
    seed: Annotated[
        int | None, Option(int, "Repeat a sampled answer exactly.", None, -(2**63), 2**64 - 1)
    ]
    stop: Annotated[str | Sequence[str] | None, Option(list, "Stop here.", ())]
    ignore_eos: Annotated[bool | None, Option(bool, "Go on past the end of the turn.", False)]
    logprobs: Annotated[
        int | None,
        Option(int, "Report each token's probability, and N alternatives.", most=MAX_LOGPROBS),
    ]
    prompt_logprobs: Annotated[
        int | None, Option(int, "The same for the tokens of the prompt.", most=MAX_LOGPROBS)
    ]
    speculate: Annotated[
        bool | None,
        Option(bool, "Draft tokens ahead, which never changes the text. Default: on.", True),
    ]
    json_schema: Annotated[
        Mapping[str, Any] | type | None, Option(dict, "A JSON schema that the answer must follow.")
    ]
    regex: Annotated[str | None, Option(str, "A pattern that the answer must match.")]
    cache_salt: Annotated[
        str | None, Option(str, "Calls with different salts share no cached prefix.", "")
    ]


OPTIONS: Mapping[str, Option] = MappingProxyType(
    {name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()}
)
"""The description of each field of `Options`, by name."""


class SamplingOptions(SimpleNamespace):
    """Every option as an attribute, checked and with its default filled in."""

    suppress_tokens: Sequence[int] = ()
    """The ids that the model's own files rule out. It is no option: a caller cannot lift it."""

    def __init__(self, **checked: Any) -> None:
        super().__init__(**{name: option.default for name, option in OPTIONS.items()} | checked)

    def updated(self, options: Mapping[str, Any], n_vocab: int) -> Self:
        """A copy with a caller's options in place of these. A bad one raises `ArgumentError`."""
        if unknown := options.keys() - OPTIONS.keys():
            raise unknown_option(min(unknown), OPTIONS)
        given = {name: value for name, value in options.items() if value is not None}
        if "json_schema" in given and "regex" in given:
            raise ArgumentError("Give either json_schema or regex, not both.")
        checked = {name: _checked(name, value, n_vocab) for name, value in given.items()}
        return type(self)(**vars(self) | checked)

    def for_choice(self, index: int) -> Self:
        """The options of one of a prompt's choices, each of which has a seed of its own."""
        if self.seed is None or not index:
            return self
        return type(self)(**vars(self) | {"seed": self.seed + index})


def _checked(name: str, value: Any, n_vocab: int) -> Any:
    option = OPTIONS[name]
    if name.endswith("logprobs") and isinstance(value, bool):  # as OpenAI's chat API has it
        return 0 if value else None
    if name == "logit_bias":
        return _checked_bias(value, n_vocab)
    if name == "stop":
        return _checked_stops(value)
    if option.kind in (int, float):
        kind = Integral if option.kind is int else Real
        return option.kind(_in_range(name, value, kind, option.least, option.most))
    if option.kind in (bool, str) and not isinstance(value, option.kind):
        expected = "True or False" if option.kind is bool else "a string"
        raise ArgumentError(f"{name} must be {expected}, not {value!r}.")
    return value


def _in_range(name: str, value: Any, kind: type, least: float, most: float) -> Any:
    if isinstance(value, bool) or not (isinstance(value, kind) and least <= value <= most):  # type: ignore[operator]
        noun = "a whole number" if kind is Integral else "a number"
        span = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise ArgumentError(f"{name} must be {noun} {span}, not {value!r}.")
    return value


def _checked_bias(bias: object, n_vocab: int) -> dict[int, float]:
    if not isinstance(bias, Mapping):
        raise ArgumentError("logit_bias must map token ids to numbers.")
    checked = {}
    for key, value in bias.items():
        is_json_key = isinstance(key, str) and key.isdecimal() and len(key) < 20
        token = int(key) if is_json_key else key
        _in_range("A token id in logit_bias", token, Integral, 0, n_vocab - 1)
        _in_range("A value in logit_bias", value, Real, -math.inf, _LARGEST_BIAS)
        checked[int(token)] = float(value) if value >= -_LARGEST_BIAS else -math.inf
    return checked


def _checked_stops(stop: object) -> tuple[str, ...]:
    stops = tuple(stop) if isinstance(stop, list | tuple | set | frozenset) else (stop,)
    if len(stops) > MAX_STOPS or not all(isinstance(text, str) and text for text in stops):
        raise ArgumentError(f"stop must be a string or up to {MAX_STOPS} strings, none empty.")
    return stops
