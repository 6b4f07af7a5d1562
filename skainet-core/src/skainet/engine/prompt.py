"""A prompt as a list of spans: token ids, or rows of embeddings."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skainet.runtime.caches.prefixes import PrefixKey, SpanKey
from skainet.runtime.program import InputRows


@dataclass(frozen=True, eq=False)
class EmbeddingSpan:
    """Rows that take the place of the token embeddings at some positions."""

    rows: NDArray[np.float32]
    """(positions, the model's width)"""
    digest: bytes
    """Equal digests must mean equal rows: the prefix cache compares nothing else."""
    is_atomic: bool = False
    """Whether all the rows must go through one step."""
    placeholder: int = 0
    """The token id that stands at these positions."""


class Prompt:
    """The input of a job. Prompts with different salts share no prefix."""

    def __init__(self, *spans: Iterable[int] | EmbeddingSpan, salt: str = "") -> None:
        self.ids = array("i")
        self._embeddings: dict[SpanKey, NDArray[np.float32]] = {}
        for span in spans:
            if isinstance(span, EmbeddingSpan):
                start, end = len(self.ids), len(self.ids) + len(span.rows)
                self._embeddings[SpanKey(start, end, span.digest, span.is_atomic)] = span.rows
                self.ids.extend([span.placeholder] * len(span.rows))
            else:
                self.ids.extend(span)
        self.key = PrefixKey(salt, tuple(self._embeddings))

    def __len__(self) -> int:
        return len(self.ids)

    def inputs(self, start: int, end: int) -> list[InputRows]:
        """The embeddings for a segment of the positions from `start` to `end`."""
        return [
            InputRows("embeddings", rows[first - span.start : end - span.start], first - start)
            for span, rows in self._embeddings.items()
            if (first := max(start, span.start)) < min(end, span.end)
        ]
