"""`Model.rerank`: score documents against a query."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from skainet.api.inputs import checked_list
from skainet.api.progress import Report
from skainet.api.results import Ranked
from skainet.api.retrieval.retriever import Retriever
from skainet.architectures.retrieval import RetrievalSettings
from skainet.engine.embedding import Embedding, Readout
from skainet.engine.pipeline import run_pipelined
from skainet.engine.stepper import Stepper
from skainet.runtime.counts import checked_count
from skainet.text import Tokenizer
from skainet.text.passages import has_pair_template

_SCORE_ACTIVATIONS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "identity": np.positive,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "tanh": np.tanh,
}


class Reranker(Retriever):
    """Answers `Model.rerank`."""

    def _message_format(self) -> str:
        """The stated format, or "flat" for a template that is made for pairs."""
        stated = self.settings.message_format
        return "flat" if stated == "none" and has_pair_template(self.tokenizer) else stated

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        top_n: int | None,
        truncate: bool,
        prompt_name: str | None,
        report: Report | None,
    ) -> list[Ranked]:
        texts = checked_list(documents, "documents")
        if top_n is not None:
            top_n = checked_count("top_n", top_n, np.iinfo(np.int64).max)
        prompt = self._prompt(prompt_name)
        query = self._prepared(query, "The query", self._n_read(texts) if truncate else None)
        n_read = self._n_read([query]) if truncate else None
        if truncate:
            self._check_room(self._framing.pairs(prompt, "", self.context)([""])[0], n_texts=2)
        pair_with = self._framing.pairs(prompt, query, self.context)
        logits = np.empty((len(texts), len(self.readout.columns)), np.float32)
        lengths: list[int] = []

        def jobs(batch: range) -> Iterator[Embedding]:
            passages = pair_with(
                [self._prepared(texts[i], f"Document {i + 1}", n_read) for i in batch]
            )
            for index, passage in zip(batch, passages, strict=True):
                if not truncate:
                    hint = "split the document, or ask for truncation to score its start alone"
                    self._check_fits(passage, index, "Document {} with the query", hint)
                lengths.append(len(passage.ids))
                yield self._job(passage, logits[index])

        run_pipelined(self.stepper, texts, jobs, report)
        margins = logits[:, 0].astype(np.float64) - logits[:, 1:].sum(axis=1)  # yes, less any no
        scores = _SCORE_ACTIVATIONS[self.settings.score_activation](margins)
        best_first = np.argsort(-margins, kind="stable")[:top_n].tolist()
        return [Ranked(index, float(scores[index]), lengths[index]) for index in best_first]

    def _n_read(self, partners: Iterable[object]) -> int:
        """How many tokens of a text matter to its pairs. If it is the longer, it must stay so."""
        longest = max((len(text) for text in partners if isinstance(text, str)), default=0)
        return max(self.context, 4 * longest)  # a character may be a token for each of its bytes


def yes_no_reranker(
    tokenizer: Tokenizer, stepper: Stepper, n_vocab: int, context: int
) -> Reranker | None:
    """Use a model that generates as a reranker, if its template has the roles of a pair."""
    vocabulary = tokenizer.vocabulary
    if not (has_pair_template(tokenizer) and "yes" in vocabulary.ids and "no" in vocabulary.ids):
        return None
    readout = Readout("logits", np.array([vocabulary.ids["yes"], vocabulary.ids["no"]]))
    return Reranker(tokenizer, stepper, RetrievalSettings(), readout, n_vocab, context)
