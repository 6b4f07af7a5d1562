"""The job that gives a text's vector, or a pair's logits for reranking."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skainet.engine.job import Job, Results
from skainet.engine.logprobs import not_finite
from skainet.engine.prompt import Prompt
from skainet.graph.inputs import POOLED_FROM, TOKEN_TYPES, IndexInput
from skainet.runtime.program import InputRows, Segment


@dataclass(frozen=True)
class Readout:
    """Where a graph leaves a text's vector, and what it needs to know of the text."""

    result: str
    columns: NDArray[np.intp]
    is_first_row: bool = False
    """Whether the wanted row is the first one that is pooled, rather than the last."""
    inputs: Collection[IndexInput] = ()
    """The graph's integer inputs."""


class Embedding(Job):
    """Writes one text's vector, or one pair's logits, to `out`: as many columns as that has."""

    def __init__(
        self,
        tokens: Iterable[int],
        readout: Readout,
        out: NDArray[np.float32],
        pooled_from: int = 0,
        n_second_type: int = 0,
    ) -> None:
        """Pooling starts at `pooled_from`. The last `n_second_type` tokens have the type 1."""
        prompt = Prompt(tokens)
        super().__init__(prompt, len(prompt) - 1)
        self._readout, self._out = readout, out
        self._pooled_from, self._n_second_type = min(pooled_from, len(prompt) - 1), n_second_type

    def segment(self, page_tables: Mapping[int | None, Sequence[int]]) -> Segment:
        """The whole text as an encoder's segment."""
        readout, last, inputs = self._readout, len(self.tokens) - 1, []
        if self._n_second_type and TOKEN_TYPES in readout.inputs:
            types = np.ones(self._n_second_type, np.int32)
            inputs.append(InputRows(TOKEN_TYPES.name, types, len(self.tokens) - len(types)))
        if self._pooled_from and POOLED_FROM in readout.inputs:
            inputs.append(InputRows(POOLED_FROM.name, [self._pooled_from], last))
        n_after = last - self._pooled_from if readout.is_first_row else 0
        return Segment(self.tokens, 0, 1, page_tables, inputs=inputs, n_after_outputs=n_after)

    def receive(self, results: Results, rows: range, draft: Sequence[int]) -> None:
        row = results[self._readout.result][rows.start]
        self._out[:] = row[self._readout.columns[: len(self._out)]]
        if not np.isfinite(self._out).all():
            raise not_finite("embeddings")
        self.end()
