"""Typed, validated access to the values of config.json and of GGUF's metadata."""

import reprlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from skainet.errors import ModelFileError, UnsupportedModelError

MAX_COUNT = 2**31 - 1
MIN_NUMBER, MAX_NUMBER = 1e-30, 1e30  # well inside float32, in which they are used
MAX_LAYERS = 1024
MAX_HEAD_DIM = 4096


@dataclass(frozen=True)
class ConfigValue:
    """A value of config.json or of GGUF's metadata, or a table of them. Null counts as absent.

    A getter without a default requires the value. Counts and numbers are positive, unless their
    default is 0, which stands for "none".
    """

    value: Any
    origin: str
    """The file that errors name."""
    key: str = ""

    def __getitem__(self, key: str) -> "ConfigValue":
        if self.given and not isinstance(self.value, Mapping):
            self.reject("a table")
        value = self.value.get(key) if self.given else None
        if isinstance(value, ConfigValue):
            return value
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        return ConfigValue(value, self.origin, f"{self.key}.{key}" if self.key else key)

    @property
    def given(self) -> bool:
        return self.value is not None

    def otherwise(self, other: "ConfigValue") -> "ConfigValue":
        """This value, or `other` if only that one is given."""
        return other if other.given and not self.given else self

    def count(self, default: int | None = None, most: int = MAX_COUNT) -> int:
        """The value as a whole number, up to `most`."""
        value, least = self._or(default), 0 if default == 0 else 1
        if type(value) is not int or not least <= value <= most:
            self.reject(f"a whole number from {least} to {most}")
        return value

    def number(self, default: float | None = None) -> float:
        """The value as a float."""
        value = self._or(default)
        if type(value) not in (int, float) or not (
            MIN_NUMBER < value < MAX_NUMBER or value == default
        ):
            self.reject(f"a positive number below {MAX_NUMBER}")
        return float(value)

    def flag(self, default: bool | None = None) -> bool:
        """The value as a boolean."""
        value = self._or(default)
        if value not in (False, True):
            self.reject("true or false")
        return bool(value)

    def choice(self, known: Collection[str], default: str | None = None) -> str:
        """The value as one of the `known` names. Any other makes the model unsupported."""
        value = self._or(default)
        if not isinstance(value, str):
            self.reject("a name")
        if value not in known:
            raise UnsupportedModelError(
                f"{self._found}, which is not supported; these are: {', '.join(known)}."
            )
        return value

    def items(self, length: int | None = None) -> list["ConfigValue"]:
        """The entries of a list, which has `length` of them if that is given."""
        values = self._or(None)
        if not isinstance(values, list | tuple) or length not in (None, len(values)):
            self.reject("a list" if length is None else f"a list of {length} values")
        return [replace(self, value=item, key=f"{self.key}[{i}]") for i, item in enumerate(values)]

    def per_layer(self, n_layers: int) -> list["ConfigValue"]:
        """One value for each layer, from either a list or a value that they all share."""
        if isinstance(self.value, list | tuple):
            return self.items(n_layers)
        return [self] * n_layers

    def reject(self, wanted: str) -> NoReturn:
        """Raise the error that names the key, its value and what was `wanted` instead."""
        raise ModelFileError(f"{self._found}, but it must be {wanted}.")

    @property
    def _found(self) -> str:
        return f"{self.origin} sets {self.key} to {reprlib.repr(self.value)}"

    def _or(self, default: object) -> Any:
        if self.given:
            return self.value
        if default is None:
            raise ModelFileError(f"{self.origin} lacks the setting {self.key}.")
        return default


def require_multiple(origin: str, total: int, what: str, part: int, of_what: str) -> None:
    """Check that `part` divides `total`. `what` and `of_what` name them in the error."""
    if total % part:
        raise ModelFileError(
            f"{origin} gives the model {total} {what}, which its {part} {of_what} do not divide."
        )
