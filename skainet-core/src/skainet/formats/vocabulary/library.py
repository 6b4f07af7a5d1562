"""Encodes text with the `tokenizers` library, of version 0.2x or 1.x."""

import json
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from skainet.errors import ModelFileError

Json = dict[str, Any]

_STAGES = ("normalizer", "pre_tokenizer")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")
_ANCHOR = "\U0010fffd"
"""A private-use character, which no vocabulary joins with the text after it."""
_UNKNOWN_TEXT = f"{_ANCHOR} \U00013000 \U00010b00"
"""With letters of dead scripts too, since BERT's normalizer drops private-use characters."""
_LONG_TEXT = 2000  # characters; about a millisecond


class LibraryEncoder:
    """Turns ordinary text into ids, by a definition in the shape of tokenizer.json.

    The library never sees a control token, so no text can spell one. Nor does it frame, pad or
    truncate.
    """

    def __init__(self, definition: Json, added: Mapping[int, Json], control: Collection[int]):
        # Stands for the token before a text. It is random, so that no text contains it.
        self._marker = secrets.token_hex(16)
        entries = [{"content": self._marker}, *(added[i] for i in added if i not in control)]
        source = {
            "version": "1.0",
            **{stage: definition.get(stage) for stage in _STAGES},
            "model": _hiding(definition["model"], control, secrets.token_hex(16)),
        }
        self._encode_all, id_of = _compiled(source, entries)
        # The library numbers added tokens by their order, whatever ids the file gives.
        theirs = {id_of(added[i]["content"]): i for i in added if i not in control}
        self._renumbered = {their: our for their, our in theirs.items() if their != our}

    def encode_parts(self, parts: Iterable[str | int], *, continues: bool = False) -> list[int]:
        """The ids of tokens and ordinary text. If it `continues` a text, no space is put first."""
        ids: list[int] = []
        for part in parts:
            ids += [part] if isinstance(part, int) else self._encode_text(part, not ids, continues)
        return ids

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each of several ordinary texts, in one call of the library."""
        return list(map(self._with_our_numbers, self._encode_all(texts)))

    def _encode(self, text: str) -> list[int]:
        return self._encode_all([text])[0]

    def _encode_text(self, text: str, is_first: bool, continues: bool) -> list[int]:
        if continues:  # the anchor takes any space that is put before a text
            anchor, ids = self._encode(_ANCHOR), self._encode(_ANCHOR + text)
            ids = ids[len(anchor) :] if ids[: len(anchor)] == anchor else self._encode(text)
        else:
            ids = self._encode(text) if is_first else self._encode(self._marker + text)[1:]
        return self._with_our_numbers(ids)

    def _with_our_numbers(self, ids: list[int]) -> list[int]:
        return list(map(self._renumbered.get, ids, ids)) if self._renumbered else ids


def _hiding(model: Json, control: Collection[int], prefix: str) -> Json:
    """The model with its control tokens respelled, so that neither words nor merges reach them."""
    vocab = model["vocab"]
    if isinstance(vocab, list):  # Unigram's rows of a spelling and a score
        rows = list(vocab)
        for token in filter(range(len(rows)).__contains__, control):
            rows[token] = [f"{prefix}{token}", rows[token][1]]
        return model | {"vocab": rows}
    hidden = {s: f"{prefix}{i}" for s, i in vocab.items() if i in control and len(s) > 1}
    changes: Json = {"vocab": {hidden.get(s, s): token for s, token in vocab.items()}}
    if model.get("unk_token") in hidden:
        changes["unk_token"] = hidden[model["unk_token"]]
    if "merges" in model:
        pairs = (m.split(" ", 1) if isinstance(m, str) else m for m in model["merges"])
        changes["merges"] = [p for p in pairs if hidden.keys().isdisjoint((*p, "".join(p)))]
        changes["dropout"] = None
    return model | changes


def _compiled(
    source: Json, added: Sequence[Json]
) -> tuple[Callable[[Sequence[str]], list[list[int]]], Callable[[str], int | None]]:
    """The library's functions from texts to their ids, and from a spelling to its id."""
    import tokenizers

    try:
        tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(source))
        tokenizer.add_tokens(
            [
                tokenizers.AddedToken(entry["content"], **{f: bool(entry.get(f)) for f in _FLAGS})
                for entry in added
            ]
        )
        is_version_1 = hasattr(tokenizer, "compile")
        if is_version_1:
            tokenizer = tokenizer.compile()
        tokenizer.encode(_UNKNOWN_TEXT)  # fails on a model that lacks its own unknown token
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # it raises plain `Exception`, and a panic is not even that
        raise ModelFileError(
            f"Version {tokenizers.__version__} of the tokenizers library cannot read the model's "
            f"tokenizer: {str(error)!r:.200}; try another version, or download the model again."
        ) from None

    def encode_all(texts: Sequence[str]) -> list[list[int]]:
        if is_version_1 or sum(map(len, texts)) < _LONG_TEXT:
            return [list(tokenizer.encode(text).ids) for text in texts]
        # In 0.2x, `encode` holds the GIL.
        return [encoding.ids for encoding in tokenizer.encode_batch_fast(list(texts))]

    return encode_all, tokenizer.token_to_id
