"""The options of a generation: their names, their defaults and their checks."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, TypedDict

from skainet.architectures.description import N_CANDIDATES
from skainet.errors import ArgumentError

MOST_STOPS = 1024


class Options(TypedDict, total=False):
    """The keyword arguments of every call that generates. None stands for the default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    logprobs: int | None
    prompt_logprobs: int | None
    speculate: bool | None
    json_schema: Mapping[str, Any] | type | None
    regex: str | None


_WHOLE_NUMBERS = {
    "max_tokens": (0, math.inf),
    "top_k": (0, math.inf),
    "seed": (-(2**63), 2**64 - 1),
    "logprobs": (0, N_CANDIDATES),
    "prompt_logprobs": (0, N_CANDIDATES),
}
_NUMBERS = {
    "temperature": (0, 1_000_000),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "repetition_penalty": (0.001, 1_000_000),
    "presence_penalty": (-1_000_000, 1_000_000),
    "frequency_penalty": (-1_000_000, 1_000_000),
}
_LARGEST_BIAS = 1e30  # as good as infinite, and still a float32 when a logit is added


@dataclass(frozen=True)
class Settings:
    """Options that have been checked and completed."""

    max_tokens: int | None = None
    temperature: float = 0.7
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    speculate: bool = True
    json_schema: Mapping[str, Any] | type | None = None
    regex: str | None = None

    def updated(self, options: Mapping[str, Any], n_vocab: int) -> "Settings":
        """These settings with a caller's options in their place."""
        for name in options.keys() - Options.__optional_keys__:
            raise _unknown_option(name)
        given = {name: value for name, value in options.items() if value is not None}
        if "json_schema" in given and "regex" in given:
            raise ArgumentError("Give either json_schema or regex, not both.")
        checked = {name: _checked(name, value, n_vocab) for name, value in given.items()}
        return dataclasses.replace(self, **checked)


def _unknown_option(name: str) -> ArgumentError:
    import difflib

    names = list(Options.__annotations__)
    near = difflib.get_close_matches(name, names, 1)
    hint = f"did you mean {near[0]!r}?" if near else f"the options are {', '.join(names)}."
    return ArgumentError(f"There is no option {name!r}; {hint}")


def _checked(name: str, value: Any, n_vocab: int) -> Any:
    if name.endswith("logprobs") and isinstance(value, bool):  # as OpenAI's chat API has it
        return 0 if value else None
    if name in _WHOLE_NUMBERS:
        return int(_in_range(name, value, Integral, *_WHOLE_NUMBERS[name]))
    if name in _NUMBERS:
        return float(_in_range(name, value, Real, *_NUMBERS[name]))
    if name == "logit_bias":
        return _checked_bias(value, n_vocab)
    if name == "stop":
        return _checked_stops(value)
    if name in ("ignore_eos", "speculate") and not isinstance(value, bool):
        raise ArgumentError(f"{name} must be True or False, not {value!r}.")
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
    if len(stops) > MOST_STOPS or not all(isinstance(text, str) and text for text in stops):
        raise ArgumentError(f"stop must be a string or up to {MOST_STOPS} strings, none empty.")
    return stops
