"""Turns a text, or a query and a document, into the tokens that an embedder or a reranker reads."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Protocol

from skainet.errors import ModelFileError, TemplateError
from skainet.text.tokens.added import Part
from skainet.text.tokens.tokenizer import Tokenizer

PAIR_ROLES = ("query", "document")
_PAIR_TEMPLATE = "rerank"
"""llama.cpp's name for a text with the fields {query} and {document}."""


@dataclass(frozen=True, slots=True)
class Passage:
    """The tokens of a text or a pair."""

    ids: list[int]
    full_length: int
    """How many tokens there were before any was cut."""
    n_second_type: int = 0
    """How many of the last tokens have the token type 1."""


Pairing = Callable[[Sequence[str]], list[Passage]]


class Framing(Protocol):
    """How a model's texts are put together with its prompt and its markers."""

    def texts(self, prompt: str, texts: Sequence[str], limit: int) -> list[Passage]:
        """Each text, cut to `limit` tokens."""

    def pairs(self, prompt: str, query: str, limit: int) -> Pairing:
        """A function from documents to their pairs with the query, cut to `limit` tokens.

        The longer of the two is cut first.
        """

    def prompt_length(self, prompt: str) -> int:
        """How many tokens come before those of a text."""


class MarkerFraming:
    """Frames texts as the tokenizer does, such as [CLS] query [SEP] document [SEP]."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, vocabulary = tokenizer, tokenizer.vocabulary
        self._opening = tokenizer.with_bos([]) if vocabulary.add_bos else []
        self._closing = tokenizer.encode("")[len(self._opening) :]
        self._pair = vocabulary.pair

    def texts(self, prompt: str, texts: Sequence[str], limit: int) -> list[Passage]:
        framed = (self._opening + ids + self._closing for ids in self._encode(prompt, texts))
        return [_cut(ids, limit, len(self._closing)) for ids in framed]

    def pairs(self, prompt: str, query: str, limit: int) -> Pairing:
        first, separator = self._encode(prompt, [query])[0], list(self._pair.separator)
        n_markers = len(self._opening) + len(separator) + len(self._closing)

        def pair(second: list[int]) -> Passage:
            n_first, n_second = _shares(len(first), len(second), max(limit - n_markers, 0))
            end = second[:n_second] + self._closing
            ids = (self._opening + first[:n_first] + separator + end)[:limit]
            length = n_markers + len(first) + len(second)
            return Passage(ids, length, len(end) if self._pair.has_types else 0)

        return lambda documents: list(map(pair, self._encode("", documents)))

    def prompt_length(self, prompt: str) -> int:
        return len(self._opening) + len(self._encode(prompt, [""])[0]) if prompt else 0

    def _encode(self, prompt: str, texts: Sequence[str]) -> list[list[int]]:
        """The model's own prompt may spell control tokens, unlike the texts."""
        parts: list[Part] = self._tokenizer.control.split(prompt) if prompt else []
        if parts and isinstance(last := parts[-1], str):
            return self._tokenizer.encode_each([[*parts[:-1], last + text] for text in texts])
        return self._tokenizer.encode_each([[*parts, text] if text else parts for text in texts])


class TemplateFraming:
    """Frames texts by a template. A cut spares what the template writes after the last text."""

    def __init__(self, tokenizer: Tokenizer, render: Callable[[str, Sequence[str]], str]) -> None:
        """`render` takes the prompt, and a text or the two of a pair."""
        self._tokenizer, self._render = tokenizer, render

    def texts(self, prompt: str, texts: Sequence[str], limit: int) -> list[Passage]:
        return [self._passage(prompt, [text], limit) for text in texts]

    def pairs(self, prompt: str, query: str, limit: int) -> Pairing:
        if self._render(prompt, ["a", "b"]) in (
            self._render(prompt, other) for other in (["c", "b"], ["a", "c"])
        ):
            raise TemplateError("The model's template leaves out the query or the document.")
        encode, decode = partial(self._tokenizer.encode, add_bos=False), self._tokenizer.decode
        first, room = encode(query), max(limit - len(self._encode(prompt, ["", ""])), 0)
        n_unread = max(len(first) - limit, 0)  # not tokenized again with each document
        start = decode(first[:limit]) if n_unread else query

        def pair(document: str) -> Passage:
            whole = self._passage(prompt, [start, document], limit)
            length = whole.full_length + n_unread
            if length <= limit or len(first) <= room // 2:
                return whole
            n_first, _ = _shares(len(first), len(encode(document)), room)
            cut = self._passage(prompt, [decode(first[:n_first]), document], limit)
            return replace(cut, full_length=length)

        return lambda documents: list(map(pair, documents))

    def prompt_length(self, prompt: str) -> int:
        return 0  # sentence-transformers pools all that a template writes

    def _passage(self, prompt: str, texts: Sequence[str], limit: int) -> Passage:
        ids = self._encode(prompt, texts)
        if len(ids) <= limit:
            return Passage(ids, len(ids))
        one, other = (self._encode(prompt, [filler] * len(texts))[::-1] for filler in ("0", "1 x"))
        shared_end = takewhile(bool, map(operator.eq, one, other))
        return _cut(ids, limit, sum(shared_end))

    def _encode(self, prompt: str, texts: Sequence[str]) -> list[int]:
        from skainet.text.chat.masking import Mask

        control = self._tokenizer.control
        mask = Mask(control, "".join([self._render(prompt, [""] * len(texts)), *texts]))
        return self._tokenizer.encode_parts(mask.split(self._render(prompt, mask.hide(texts))))


def has_pair_template(tokenizer: Tokenizer) -> bool:
    """Whether the chat template has turns for a query and a document."""
    source = tokenizer.vocabulary.templates.get("default", "")
    return all(f"'{role}'" in source or f'"{role}"' in source for role in PAIR_ROLES)


def framing_for(tokenizer: Tokenizer, message_format: str, generation_prompt: bool) -> Framing:
    """The framing that a model's files ask for."""
    templates = tokenizer.vocabulary.templates
    if message_format != "none":
        if "default" not in templates:
            raise ModelFileError("The model reads texts through a chat template, but has none.")
        render = _chat_renderer(tokenizer, message_format == "flat", generation_prompt)
        return TemplateFraming(tokenizer, render)
    if (source := templates.get(_PAIR_TEMPLATE)) is None:
        return MarkerFraming(tokenizer)

    def fill(prompt: str, texts: Sequence[str]) -> str:
        fields = {"query": prompt + texts[0], "document": texts[-1]}
        return re.sub(r"\{(query|document)\}", lambda field: fields[field[1]], source)

    return TemplateFraming(tokenizer, fill)


def _chat_renderer(
    tokenizer: Tokenizer, is_flat: bool, generation_prompt: bool
) -> Callable[[str, Sequence[str]], str]:
    from skainet.text.chat.template import Template

    vocabulary = tokenizer.vocabulary
    template = Template(vocabulary.templates["default"])
    variables = vocabulary.template_variables() | {"add_generation_prompt": generation_prompt}

    def render(prompt: str, texts: Sequence[str]) -> str:
        turns = list(zip(PAIR_ROLES if len(texts) == 2 else ["user"], texts, strict=True))
        messages = [
            {"role": role, "content": text if is_flat else [{"type": "text", "text": text}]}
            for role, text in ([("system", prompt), *turns] if prompt else turns)
        ]
        size = len(prompt) + sum(map(len, texts))
        return template.render(variables | {"messages": messages}, size)

    return render


def _cut(ids: list[int], limit: int, n_closing: int) -> Passage:
    """Keep the start of the ids and their last `n_closing`, `limit` in all."""
    if len(ids) <= limit:
        return Passage(ids, len(ids))
    n_closing = min(n_closing, limit)
    return Passage(ids[: limit - n_closing] + ids[len(ids) - n_closing :], len(ids))


def _shares(first: int, second: int, room: int) -> tuple[int, int]:
    """How many tokens each text of a pair keeps. The longer one is cut first."""
    shorter = min(first, second, room // 2)
    longer = min(max(first, second), room - shorter)
    return (longer, shorter) if first > second else (shorter, longer)
