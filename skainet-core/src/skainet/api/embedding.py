"""`Model.embed` and `Model.rerank`: turn texts into vectors, and pairs of texts into scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skainet.api.inputs import Ids, checked_ids, checked_list
from skainet.api.progress import Report
from skainet.api.results import Ranked
from skainet.architectures.retrieval import RetrievalSettings
from skainet.engine.embedding import Embedding, Readout
from skainet.engine.pipeline import run_pipelined
from skainet.engine.stepper import Stepper
from skainet.errors import ArgumentError, ContextLengthError
from skainet.formats.files import quoted
from skainet.runtime.counts import checked_count
from skainet.text import Tokenizer
from skainet.text.passages import Framing, Passage, framing_for, has_pair_template
from skainet.text.tokenizer import check_text

_SCORE_ACTIVATIONS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "identity": np.positive,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "tanh": np.tanh,
}


@dataclass(frozen=True)
class Retriever:
    """What embedders and rerankers share: their prompts, their limit, and running their jobs."""

    tokenizer: Tokenizer
    stepper: Stepper
    settings: RetrievalSettings
    readout: Readout
    n_vocab: int
    context: int

    @cached_property
    def _framing(self) -> Framing:
        return framing_for(
            self.tokenizer, self._message_format(), self.settings.adds_generation_prompt
        )

    def _message_format(self) -> str:
        return self.settings.message_format

    def _prompt(self, name: str | None) -> str:
        """The prompt of this name, or the default one."""
        prompts = self.settings.prompts
        name = self.settings.default_prompt_name if name is None else name
        if name is not None and (not isinstance(name, str) or name not in prompts):
            raise ArgumentError(
                f"The model has no prompt named {quoted(name)}; it has: {', '.join(prompts)}."
            )
        return "" if name is None else self._prepared(prompts[name], "The prompt")

    def _prepared(self, text: str, what: str) -> str:
        check_text(text, what)
        # Letter by letter, as in `tokenizers`: `str.lower` treats a word's last sigma apart.
        return "".join(map(str.lower, text)) if self.settings.lowercase else text

    def _check_fits(self, passage: Passage, index: int, what: str, hint: str) -> None:
        """`what` has a place for the number of the text."""
        if passage.full_length > self.context:
            raise ContextLengthError(
                f"{what.format(index + 1)} has {passage.full_length} tokens, but the context is "
                f"{self.context} tokens; {hint}.",
                n_tokens=passage.full_length,
                context=self.context,
                index=index,
            )

    def _job(self, passage: Passage, out: NDArray[np.float32], pooled_from: int = 0) -> Embedding:
        ids = checked_ids(passage.ids, self.n_vocab)
        return Embedding(ids, self.readout, out, pooled_from, passage.n_second_type)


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
        inputs = [texts] if isinstance(texts, str) else checked_list(texts, "texts")
        prompt = self._prompt(prompt_name)
        n_unpooled = 0 if self.settings.pools_prompt else self._framing.prompt_length(prompt)
        vectors = np.empty((len(inputs), self._width(dimensions)), np.float32)

        def jobs(batch: range) -> Iterator[Embedding]:
            passages = self._passages(prompt, inputs[batch.start : batch.stop])
            for index, passage in zip(batch, passages, strict=True):
                if not truncate:
                    hint = "split the text, or ask for truncation to embed its start alone"
                    self._check_fits(passage, index, "Text {}", hint)
                pooled_from = n_unpooled if isinstance(inputs[index], str) else 0
                yield self._job(passage, vectors[index], pooled_from)

        run_pipelined(self.stepper, inputs, jobs, report)
        return vectors

    def _width(self, dimensions: int | None) -> int:
        width = len(self.readout.columns)
        if dimensions is None:
            return min(self.settings.dimensions or width, width)
        return checked_count("dimensions", dimensions, width)

    def _passages(self, prompt: str, inputs: Sequence[str | Ids]) -> Iterator[Passage]:
        """Token ids are taken as they are, with no prompt and no markers."""
        texts = [self._prepared(each, "The text") for each in inputs if isinstance(each, str)]
        framed = iter(self._framing.texts(prompt, texts, self.context))
        for each in inputs:
            if isinstance(each, str):
                yield next(framed)
            else:
                ids = checked_ids(each, self.n_vocab)
                yield Passage(ids[: self.context], len(ids))


class Reranker(Retriever):
    """Answers `Model.rerank`."""

    def _message_format(self) -> str:
        """A template that is made for pairs is used even if no file says so."""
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
        prompt, query = self._prompt(prompt_name), self._prepared(query, "The query")
        pair_with = self._framing.pairs(prompt, query, self.context)
        logits = np.empty((len(texts), len(self.readout.columns)), np.float32)
        lengths: list[int] = []

        def jobs(batch: range) -> Iterator[Embedding]:
            passages = pair_with([self._prepared(texts[i], f"Document {i + 1}") for i in batch])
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


def yes_no_reranker(
    tokenizer: Tokenizer, stepper: Stepper, n_vocab: int, context: int
) -> Reranker | None:
    """Use a model that generates as a reranker, if its template has the roles of a pair."""
    vocabulary = tokenizer.vocabulary
    if not (has_pair_template(tokenizer) and "yes" in vocabulary.ids and "no" in vocabulary.ids):
        return None
    readout = Readout("logits", np.array([vocabulary.ids["yes"], vocabulary.ids["no"]]))
    return Reranker(tokenizer, stepper, RetrievalSettings(), readout, n_vocab, context)
