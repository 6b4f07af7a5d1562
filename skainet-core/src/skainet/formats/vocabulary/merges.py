"""The merges of a BPE vocabulary."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat

import numpy as np
from numpy.typing import NDArray

_BATCH = 4096
_SEPARATOR = "\ud800"  # no decoded text holds a surrogate


class Merges:
    """Spelled "left right", first to last. They are kept joined: apart, Llama 3's take 25 MB."""

    def __init__(self, spellings: Sequence[str]) -> None:
        batches = (spellings[i : i + _BATCH] for i in range(0, len(spellings), _BATCH))
        self._joined = [_SEPARATOR.join(batch).encode(errors="surrogatepass") for batch in batches]

    def _batches(self) -> Iterator[list[str]]:
        return (data.decode(errors="surrogatepass").split(_SEPARATOR) for data in self._joined)

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._batches())

    def table(self, ids: Mapping[str, int]) -> NDArray[np.int32]:
        """(merges, 2): the token that each makes, or else -1, and the length of its left part."""
        parts = [np.empty((0, 2), np.int32)]
        for merges in self._batches():
            joined = map(str.replace, merges, repeat(" "), repeat(""), repeat(1))
            columns = map(ids.get, joined, repeat(-1)), map(str.find, merges, repeat(" "))
            parts.append(np.stack([np.fromiter(column, np.int32) for column in columns], axis=1))
        return np.concatenate(parts)
