"""`Model.embed`: turn texts into vectors."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from skainet.api.inputs import Ids, checked_ids, checked_list
from skainet.api.progress import Report
from skainet.api.retrieval.retriever import Retriever
from skainet.engine.embedding import Embedding
from skainet.engine.pipeline import batches, run_pipelined
from skainet.errors import ArgumentError
from skainet.runtime.counts import checked_count
from skainet.text.passages import Passage


class Embedder(Retriever):
    """Answers `Model.embed`."""

    def embed(
        self,
        texts: str | Iterable[str | Ids],
        truncate: bool,
        prompt_name: str | None,
        dimensions: int | None,
        report: Report | None,
    ) -> NDArray[np.float32]:
        inputs, prompt = _listed(texts), self._prompt(prompt_name)
        if truncate:
            self._check_room(next(self._passages(prompt, [""])), n_texts=1)
        n_read = self.context if truncate else None
        n_unpooled = 0 if self.settings.pools_prompt else self._framing.prompt_length(prompt)
        vectors = np.empty((len(inputs), self._width(dimensions)), np.float32)

        def jobs(batch: range) -> Iterator[Embedding]:
            passages = self._passages(prompt, inputs[batch.start : batch.stop], n_read)
            for index, passage in zip(batch, passages, strict=True):
                if not passage.ids:
                    raise ArgumentError(
                        f"Text {index + 1} is empty, and this model has no vector for that.",
                        index=index,
                    )
                if not truncate:
                    hint = "split the text, or ask for truncation to embed its start alone"
                    self._check_fits(passage, index, "Text {}", hint)
                pooled_from = n_unpooled if isinstance(inputs[index], str) else 0
                yield self._job(passage, vectors[index], pooled_from)

        run_pipelined(self.stepper, inputs, jobs, report)
        return vectors

    def count_tokens(
        self,
        texts: str | Iterable[str | Ids],
        prompt_name: str | None,
        at_most: int | None,
        report: Report | None,
    ) -> list[int]:
        inputs, prompt = _listed(texts), self._prompt(prompt_name)
        if at_most is not None:
            at_most = checked_count("at_most", at_most, np.iinfo(np.int64).max)
        counts: list[int] = []
        for batch in batches(inputs):
            passages = self._passages(prompt, inputs[batch.start : batch.stop], at_most)
            counts += (passage.full_length for passage in passages)
            if report:
                report(batch.stop, len(inputs))
        return counts if at_most is None else [min(count, at_most) for count in counts]

    @property
    def max_dimensions(self) -> int:
        return len(self.readout.columns)

    def _width(self, dimensions: int | None) -> int:
        width = self.max_dimensions
        if dimensions is None:
            return min(self.settings.dimensions or width, width)
        return checked_count("dimensions", dimensions, width)

    def _passages(
        self, prompt: str, inputs: Sequence[str | Ids], n_read: int | None = None
    ) -> Iterator[Passage]:
        """Frame and tokenize the texts. Token ids are taken as they are."""
        texts = [self._prepared(t, "The text", n_read) for t in inputs if isinstance(t, str)]
        framed = iter(self._framing.texts(prompt, texts, self.context))
        for each in inputs:
            if isinstance(each, str):
                yield next(framed)
            else:
                ids = checked_ids(each, self.n_vocab)
                yield Passage(ids[: self.context], len(ids))


def _listed(texts: str | Iterable[str | Ids]) -> list[str | Ids]:
    return [texts] if isinstance(texts, str) else checked_list(texts, "texts")
