"""Turns the pictures of a request into spans of its prompt, in the caller's thread."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from skainet.api.inputs import check_fits
from skainet.assembly.prepared import Prepared
from skainet.assembly.tower_files import has_tower_at_hand
from skainet.engine.prompt import Embeddings, EmbeddingSpan
from skainet.errors import ModelFileError, SkainetError, closed_error
from skainet.formats.projectors import missing_files
from skainet.formats.watch import Watch
from skainet.runtime.plan import MemoryPlan
from skainet.text import Tokenizer
from skainet.text.chat.memo import Memo

if TYPE_CHECKING:
    from skainet.assembly.tower import PreparedTower
    from skainet.engine.tower import Inputs
    from skainet.pictures.decoding import Identity, Picture

_KNOWN_FILES = 1024


def whole_plan(prepared: Prepared) -> MemoryPlan:
    """A model's plan, with its tower if it has one that can be run.

    A projector that the user has named must fit the model.
    """
    with nullcontext() if "projector" in prepared.options else suppress(SkainetError):
        if has_tower_at_hand(prepared):
            return _prepare_tower(prepared).plan
    return prepared.plan


def _prepare_tower(prepared: Prepared) -> PreparedTower:
    from skainet.assembly.tower import PreparedTower

    return PreparedTower(prepared)


@dataclass(frozen=True, eq=False)
class _PictureRows:
    """The `RowSource` of a picture: it encodes the picture with the model's tower."""

    picture: Picture
    tower: PreparedTower
    digest: bytes
    n_rows: int

    def encode(self) -> Generator[bool, None, Embeddings]:
        preprocess = self.tower.description.vision.preprocess

        def tiles() -> Iterator[Inputs]:
            yield from preprocess(self.picture.decode())

        return self.tower.runner().encode(tiles())

    def cancel(self) -> None:
        self.tower.runner().cancel()


class PictureProcessor:
    """A model's `PictureFormat`. It prepares the tower on first use. Threads may share it."""

    def __init__(self, prepared: Prepared, tokenizer: Tokenizer, watch: Watch) -> None:
        self._prepared, self._tokenizer, self._watch = prepared, tokenizer, watch
        self._lock = threading.RLock()
        self._known_tower: PreparedTower | None = None
        self._known_files: Memo[Identity] = Memo(_KNOWN_FILES, lambda _: 1)
        self._is_closed = False

    @property
    def marker(self) -> str:
        return self._tower.description.vision.marker

    @property
    def plan(self) -> MemoryPlan:
        with self._reading():
            return whole_plan(self._prepared)

    @property
    def has_tower(self) -> bool:
        """Whether there is a tower that can be run, or one that the first picture downloads."""
        with suppress(SkainetError):
            if has_tower_at_hand(self._prepared):
                return bool(self._tower)
        return bool(missing_files(self._prepared.checkpoint))

    def expand(
        self, pictures: Sequence[Picture], salt: str | None
    ) -> list[list[str | EmbeddingSpan]]:
        """The text and spans of each picture. It stops decoding once far too many rows are due."""
        expansions, n_rows, context = [], 0, self._prepared.context
        for picture in pictures:
            if n_rows > 16 * context:
                check_fits(n_rows, context)
            expansions.append(parts := self._expand(picture, salt))
            n_rows += sum(len(part.rows) for part in parts if not isinstance(part, str))
        return expansions

    def allocate(self) -> None:
        """Take the tower's memory now, so that neither its time nor its errors are a step's."""
        tower = self._tower
        with self._reading():
            tower.runner()

    def clear_cache(self) -> None:
        self._known_files.clear()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._known_tower:
                self._known_tower.close()

    @property
    def _tower(self) -> PreparedTower:
        with self._lock:
            if self._is_closed:
                raise closed_error()
            if not self._known_tower:
                with self._reading():
                    self._known_tower = _prepare_tower(self._prepared)
            return self._known_tower

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._watch.reading() as check_files:
            check_files()
            yield

    def _expand(self, picture: Picture, salt: str | None) -> list[str | EmbeddingSpan]:
        tower = self._tower
        vision, per_token = tower.description.vision, tower.description.patches_per_token
        size, of_pixels = self._identity(picture, salt)
        layout = vision.layout(*size)
        n_rows = sum(part.n_patches for part in layout if not isinstance(part, str)) // per_token
        digest = hashlib.sha256(tower.digest + of_pixels).digest()
        source, token = _PictureRows(picture, tower, digest, n_rows), self._id(vision.row_token)
        parts: list[str | EmbeddingSpan] = []
        end = 0
        for part in layout:
            if isinstance(part, str):
                parts.append(part)
                continue
            rows = range(end, end := end + part.n_patches // per_token)
            parts.append(
                EmbeddingSpan(
                    source, rows, token, vision.row_id, vision.is_bidirectional, part.positions
                )
            )
        return parts

    def _identity(self, picture: Picture, salt: str | None) -> Identity:
        """It takes a decoding, which is all the work for a picture whose rows the caches have."""
        if picture.file is None:
            return picture.identity
        return self._known_files.get(salt, picture.file, lambda: picture.identity)

    def _id(self, token: str) -> int:
        """The id that stands for a picture's rows. Some have no row in the embedding table."""
        found = self._tokenizer.vocabulary.ids.get(token)
        if found is None and self.marker not in self._tokenizer.vocabulary.ids:
            raise ModelFileError(
                f"{self._prepared.checkpoint.name} lacks the token {self.marker}, which its vision "
                "tower needs; use the projector that was made with the model."
            )
        return found if found is not None and found < self._prepared.description.n_vocab else 0
