"""A prompt as a list of spans."""

from array import array
from collections.abc import Iterable
from itertools import chain

from skainet.runtime.caches.prefixes import PrefixKey


class Prompt:
    """The input of a job. Prompts with different salts share no prefix."""

    def __init__(self, *spans: Iterable[int], salt: str = "") -> None:
        self.ids = array("i", chain(*spans))
        self.key = PrefixKey(salt)

    def __len__(self) -> int:
        return len(self.ids)
