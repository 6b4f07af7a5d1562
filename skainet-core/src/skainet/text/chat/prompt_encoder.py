"""Tokenizes a rendered conversation, and reuses the ids of the long texts that it has had."""

from array import array
from collections.abc import Sequence
from functools import partial

from skainet.errors import TemplateError
from skainet.text.chat.memo import Memo
from skainet.text.tokens.added import Part
from skainet.text.tokens.tokenizer import Tokenizer

_LONG_TEXT = 200  # characters
_KNOWN_TOKENS = 1 << 18  # 1 MB


class PromptEncoder:
    """Tokenizes one model's prompts. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.known_texts: Memo[array[int]] = Memo(_KNOWN_TOKENS, lambda ids: 32 + len(ids))

    def encode(
        self, whole: list[Part], past: list[Part], salt: str | None
    ) -> tuple[list[int], int]:
        """The ids, and how many of them `past`, which lacks the generation prompt, starts with."""
        differing = (i for i, (a, b) in enumerate(zip(whole, past, strict=False)) if a != b)
        n_shared = next(differing, min(len(whole), len(past)))
        shared = self._ids(whole, range(n_shared), salt)
        rest = self._ids(whole, range(n_shared, len(whole)), salt)
        if not (ids := shared + rest):
            raise TemplateError("The model's chat template gives an empty prompt.")
        if self._tokenizer.vocabulary.add_bos:
            ids = self._tokenizer.with_bos(ids)
        return ids, len(ids) - len(rest)

    def _ids(self, parts: Sequence[Part], span: range, salt: str | None) -> list[int]:
        """The ids of a span of the parts. Each long text is tokenized apart, to be remembered."""
        encode_parts = self._tokenizer.batch_encoder()

        def encode(start: int, end: int) -> "array[int]":
            # A text goes with the token before it, or it would pass for the start of a prompt.
            overlap = int(start > 0 and isinstance(parts[start - 1], int))
            return array("i", encode_parts(parts[start - overlap : end])[overlap:])

        ids: list[int] = []
        start = span.start
        for index in span if salt is not None else ():
            if isinstance(text := parts[index], str) and len(text) >= _LONG_TEXT:
                source = b"%d %b" % (index == 0, text.encode())
                ids += encode(start, index)
                ids += self.known_texts.get(salt, source, partial(encode, index, index + 1))
                start = index + 1
        ids += encode(start, span.stop)
        return ids
