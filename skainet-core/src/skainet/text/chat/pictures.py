"""Takes pictures through a chat template, and puts their text and rows where it has marked them.

While a conversation is fitted to a template, a picture is a numbered tag in its message's text.
The tags are made of lone surrogates, which no checked text has.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from skainet.errors import TemplateError
from skainet.text.chat.messages import Json
from skainet.text.tokens.added import Part

if TYPE_CHECKING:
    from skainet.pictures.decoding import Picture

_TAG = re.compile("\ud800([0-9]+)\ud801")
_ROWS = "\ud802"
_ROWS_ID = -1
_BEFORE, _AFTER = "4417001", "4417002"

Render = Callable[[list[Json]], str | None]
"""The template's output for some messages, or None if it refuses them."""


class Rows(Protocol):
    """Positions of a prompt that hold part of a picture."""

    @property
    def ids(self) -> Sequence[int]:
        """The tokens that stand for them."""


class PictureFormat(Protocol):
    """How a model reads pictures."""

    @property
    def marker(self) -> str:
        """The token that its template writes for a picture."""

    def expand(
        self, pictures: Sequence[Picture], salt: str | None
    ) -> Sequence[Sequence[str | Rows]]:
        """For each picture, what takes its marker's place. Calls with one `salt` share work."""


class PlacedPictures:
    """The pictures of one conversation, on their way from its messages to its ids."""

    def __init__(self, form: PictureFormat, salt: str | None) -> None:
        self._form, self.marker, self._salt = form, form.marker, salt
        self._pictures: list[Picture] = []
        self._expansions: Sequence[Sequence[str | Rows]] = ()

    def tagged(self, messages: list[Json]) -> list[Json]:
        """The messages with each content as one string, in which pictures are tags."""

        def text(part: str | Picture) -> str:
            if isinstance(part, str):
                return part
            self._pictures.append(part)
            return f"\ud800{len(self._pictures) - 1}\ud801"

        return [
            m
            if isinstance(m["content"], str)
            else m | {"content": "".join(map(text, m["content"]))}
            for m in messages
        ]

    def shown(
        self, messages: list[Json], render: Render, shows_texts: Callable[[list[Json]], bool]
    ) -> list[Json]:
        """Fitted messages in a form for which the template writes one marker for each picture.

        Where it takes no image parts, as often in a tool's result, they are spelled in the text.
        """
        order = [int(n) for m in messages for text in _texts(m) for n in _TAG.findall(text)]
        self._expansions = self._form.expand(
            [self._pictures[number] for number in order], self._salt
        )
        for candidate in self._candidates(messages, render):
            text = render(candidate)
            is_marked = text is not None and text.count(self.marker) == len(self._pictures)
            if is_marked and shows_texts(candidate):
                return candidate
        raise TemplateError(
            "The model's chat template does not show each picture of these messages once; give "
            "another one as `chat_template`."
        )

    def _candidates(self, messages: list[Json], render: Render) -> Iterator[list[Json]]:
        yield [_with_image_parts(m) for m in messages]
        sample = _with_image_parts({"role": "user", "content": f"{_BEFORE}\ud8000\ud801{_AFTER}"})
        between = (render([sample]) or "").partition(_BEFORE)[2].partition(_AFTER)[0]
        spelling = between if between.count(self.marker) == 1 else self.marker
        yield [
            _with_image_parts(m) if m["role"] == "user" else _spelled(m, spelling) for m in messages
        ]
        yield [_spelled(m, spelling) for m in messages]

    def split(self, rendered: str, split: Callable[[str], list[Part]]) -> list[Part]:
        """Expand the markers and `split` the text. A run of rows is one part, for `with_rows`."""
        text, *after_markers = rendered.split(self.marker)
        for expansion, after in zip(self._expansions, after_markers, strict=False):
            text += "".join(each if isinstance(each, str) else _ROWS for each in expansion) + after
        return [part for between in text.split(_ROWS) for part in (_ROWS_ID, *split(between))][1:]

    def with_rows(self, ids: Sequence[int]) -> tuple[list[int], dict[int, Rows]]:
        """The ids of such parts with every run of rows in full, and the runs by their starts."""
        runs = (each for parts in self._expansions for each in parts if not isinstance(each, str))
        whole: list[int] = []
        starts: dict[int, Rows] = {}
        for token in ids:
            if token == _ROWS_ID:
                starts[len(whole)] = rows = next(runs)
                whole += rows.ids
            else:
                whole.append(token)
        return whole, starts


def _texts(message: Json) -> list[str]:
    content = message["content"]
    return [content] if isinstance(content, str) else [part["text"] for part in content]


def _with_image_parts(message: Json) -> Json:
    pieces = _TAG.split("".join(_texts(message)))
    if len(pieces) == 1:
        return message
    parts = [
        {"type": "image"} if index % 2 else {"type": "text", "text": piece}
        for index, piece in enumerate(pieces)
        if piece
    ]
    return message | {"content": parts}


def _spelled(message: Json, spelling: str) -> Json:
    text = _TAG.sub(lambda _: spelling, "".join(_texts(message)))
    is_text = isinstance(message["content"], str)
    return message | {"content": text if is_text else [{"type": "text", "text": text}]}
