"""Remembers work on what a conversation brings again at every turn: long texts and pictures."""

import hashlib
from collections.abc import Callable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Memo(Generic[_Value]):
    """Keeps the latest values that `weigh` `limit` together, and at most as much of older ones.

    It takes no lock: threads that race only repeat some work.
    """

    def __init__(self, limit: int, weigh: Callable[[_Value], int]) -> None:
        self._limit, self._weigh = limit, weigh
        self.clear()

    def clear(self) -> None:
        self._latest: dict[bytes, _Value] = {}
        self._older: dict[bytes, _Value] = {}
        self._weight = 0

    def get(self, salt: str | None, source: bytes, compute: Callable[[], _Value]) -> _Value:
        """The value that `compute` makes of `source`. With no salt, nothing is remembered.

        Salts share nothing, as the time saved would tell one client what another has sent.
        """
        if salt is None:
            return compute()
        digest = hashlib.sha256(ascii(salt).encode())
        digest.update(source)
        if (value := self._latest.get(key := digest.digest())) is None:
            if (value := self._older.get(key)) is None:
                value = compute()
            self._add(key, value)
        return value

    def _add(self, key: bytes, value: _Value) -> None:
        self._weight += (weight := self._weigh(value))
        if self._weight > self._limit:
            self._older, self._latest, self._weight = self._latest, {}, weight
        self._latest[key] = value
