"""A prompt: token ids, some of which stand for rows of embeddings, as a picture's do."""

from array import array
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skainet.graph.inputs import IDS, LAST_VISIBLE, POSITIONS
from skainet.runtime.caches.prefixes import PrefixKey, SpanKey
from skainet.runtime.program import InputRows
from skainet.tensors import Floats, Ints

Embeddings = Mapping[str, Floats]
"""For each float input of the decoder, such as "embeddings", an array of (rows, width)."""


class RowSource(Protocol):
    """A picture, whose rows are computed only if the caches lack their positions."""

    @property
    def digest(self) -> bytes:
        """Equal digests must mean equal rows: the caches compare nothing else."""

    @property
    def n_rows(self) -> int: ...

    def encode(self) -> Generator[bool, None, Embeddings]:
        """Compute the rows. It yields after each piece: True if another source may run next."""

    def cancel(self) -> None:
        """Cut short the piece that is running. Any thread may call this."""


@dataclass(frozen=True, eq=False)
class EmbeddingSpan:
    """Rows of a source that take the place of the token embeddings at some positions."""

    source: RowSource
    rows: range
    placeholder: int = 0
    """The token id that stands at these positions."""
    table_id: int | None = None
    """The id at which the decoder reads its other tables there, if not the placeholder."""
    is_bidirectional: bool = False
    """Whether the rows see each other, so that all of them must go through one step."""
    positions: Ints | None = None
    """For M-RoPE, (rows, axes), from the span's start. What follows goes on after the highest."""

    @property
    def ids(self) -> Sequence[int]:
        return [self.placeholder] * len(self.rows)

    def key(self, start: int) -> SpanKey:
        digest = self.source.digest + self.rows.start.to_bytes(4)
        return SpanKey(start, start + len(self.rows), digest, self.is_bidirectional)


class Prompt:
    """The input of a job. Prompts with different salts share no prefix."""

    def __init__(
        self, ids: Iterable[int], spans: Mapping[int, EmbeddingSpan] | None = None, salt: str = ""
    ) -> None:
        """`spans` are by their starts, in order. `ids` has their placeholders."""
        self.ids = array("i", ids)
        self.spans = {span.key(start): span for start, span in (spans or {}).items()}
        self.key = PrefixKey(salt, tuple(self.spans))

    def __len__(self) -> int:
        return len(self.ids)

    def spans_within(self, start: int, end: int) -> Iterator[tuple[SpanKey, EmbeddingSpan]]:
        """The spans that have any of the positions from `start` to `end`."""
        return (each for each in self.spans.items() if each[0].start < end and start < each[0].end)

    def inputs(self, start: int, end: int, encoded: Mapping[bytes, Embeddings]) -> list[InputRows]:
        """The inputs for the positions from `start` to `end`, which may lie beyond the prompt.

        `encoded` has the rows of the sources there, by digest.
        """
        inputs = []
        for key, span in self.spans_within(start, end):
            first, last = max(start, key.start), min(end, key.end)
            rows = span.rows[first - key.start : last - key.start]
            for name, values in encoded[span.source.digest].items():
                inputs.append(InputRows(name, values[rows.start : rows.stop], first - start))
            if span.table_id is not None:
                inputs.append(InputRows(IDS.name, [span.table_id] * len(rows), first - start))
            if span.is_bidirectional:
                ends = [key.end - 1] * len(rows)
                inputs.append(InputRows(LAST_VISIBLE.name, ends, first - start))
        if (positions := self.positions(start, end)) is not None:
            inputs.append(InputRows(POSITIONS.name, positions))
        return inputs

    def positions(self, start: int, end: int) -> Ints | None:
        """M-RoPE's positions, or None where they are those in the cache."""
        positions, shift = None, 0
        for key, span in self.spans_within(0, end):
            if (own := span.positions) is None:
                continue
            if positions is None:
                positions = np.arange(start, end, dtype=np.int32)[:, None].repeat(own.shape[1], 1)
            if (first := max(start, key.start)) < (last := min(end, key.end)):
                inside = own[first - key.start : last - key.start]
                positions[first - start : last - start] = inside + key.start + shift
            change = int(own.max()) + 1 - len(own)
            positions[max(0, key.end - start) :] += change
            shift += change
        return positions
