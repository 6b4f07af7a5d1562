"""What `Model.embed` and `Model.rerank` share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skainet.api.inputs import checked_ids
from skainet.architectures.retrieval import RetrievalSettings
from skainet.engine.embedding import Embedding, Readout
from skainet.engine.stepper import Stepper
from skainet.errors import ArgumentError, ContextLengthError
from skainet.formats.files import quoted
from skainet.text import Tokenizer
from skainet.text.passages import Framing, Passage, framing_for
from skainet.text.tokens.tokenizer import check_text

_SPARE_TOKENS = 256
"""A cut changes the tokens of the word that it falls in. This many keep it clear of those read."""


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

    def _prepared(self, text: str, what: str, n_read: int | None = None) -> str:
        """The text to tokenize. If only `n_read` of its tokens matter, a huge one is cut short."""
        check_text(text, what)
        if n_read is not None:
            end = 4 * (n_tokens := n_read + _SPARE_TOKENS)
            while 4 * end <= len(text):  # so that trying costs far less than reading it all
                if len(self.tokenizer.encode(start := self._cased(text[:end]))) >= n_tokens:
                    return start
                end *= 2
        return self._cased(text)

    def _cased(self, text: str) -> str:
        # Letter by letter, as in `tokenizers`: `str.lower` treats a word's last sigma apart.
        return "".join(map(str.lower, text)) if self.settings.lowercase else text

    def _check_fits(self, passage: Passage, index: int, what: str, hint: str) -> None:
        """Refuse a passage that is too long. `what` has a place for the number of its text."""
        if passage.full_length > self.context:
            raise ContextLengthError(
                f"{what.format(index + 1)} has {passage.full_length} tokens, but the context is "
                f"{self.context} tokens; {hint}.",
                n_tokens=passage.full_length,
                context=self.context,
                index=index,
            )

    def _check_room(self, empty: Passage, n_texts: int) -> None:
        """Refuse to truncate if nothing of the texts would be left, given a passage without any."""
        if empty.full_length + n_texts > self.context:
            raise ArgumentError(
                f"The model's prompt and markers take {empty.full_length} tokens, which leaves no "
                f"room for text in a context of {self.context}; load it with a longer one."
            )

    def _job(self, passage: Passage, out: NDArray[np.float32], pooled_from: int = 0) -> Embedding:
        ids = checked_ids(passage.ids, self.n_vocab)
        return Embedding(ids, self.readout, out, pooled_from, passage.n_second_type)
