"""`Model.embed`: turns texts into vectors."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skainet.api.inputs import Ids, checked_ids, checked_list
from skainet.architectures.description import Pooling
from skainet.engine.embedding import Embedding
from skainet.engine.stepper import Stepper
from skainet.errors import ContextLengthError
from skainet.text import Tokenizer


@dataclass(frozen=True)
class Embedder:
    tokenizer: Tokenizer
    stepper: Stepper
    pooling: Pooling
    n_vocab: int
    context: int
    width: int

    def embed(self, texts: str | Iterable[str | Ids], truncate: bool) -> NDArray[np.float32]:
        inputs = [texts] if isinstance(texts, str) else checked_list(texts, "texts")
        vectors = np.empty((len(inputs), self.width), np.float32)
        jobs = [
            Embedding(self._ids(text, number, truncate), self.pooling, vectors[number])
            for number, text in enumerate(inputs)
        ]
        # The longest go first, so that short ones are left to fill the steps.
        self.stepper.run(sorted(jobs, key=lambda job: -len(job.tokens)))
        return vectors

    def _ids(self, text: str | Ids, number: int, truncate: bool) -> list[int]:
        is_text = isinstance(text, str)
        ids = checked_ids(
            self.tokenizer.encode(text) if isinstance(text, str) else text, self.n_vocab
        )
        if len(ids) <= self.context:
            return ids
        if not truncate:
            raise ContextLengthError(
                f"Text {number + 1} has {len(ids)} tokens, but the context is {self.context} "
                "tokens; split the text, or ask for truncation to embed its start alone.",
                n_tokens=len(ids),
                context=self.context,
            )
        closing = ids[-1:] if is_text and self.tokenizer.vocabulary.add_eos else []
        return ids[: self.context - len(closing)] + closing
