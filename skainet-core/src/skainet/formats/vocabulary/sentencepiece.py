"""SentencePiece's tokenizer.model, as the tokenizer.json that transformers would make of it."""

import struct
from collections import defaultdict
from typing import Any

from skainet.errors import UnsupportedModelError
from skainet.formats.vocabulary.description import SPACE, Json, TokenType
from skainet.formats.vocabulary.pretokenizers import PreTokenizer
from skainet.formats.vocabulary.recipes import unigram_definition

# The numbers of fields and values in sentencepiece_model.proto. A piece's type is a `TokenType`.
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3
_SPELLING, _SCORE, _TYPE = 1, 2, 3
_ALGORITHM, _UNIGRAM, _BPE = 3, 1, 2
_CHARACTER_MAP, _ADDS_SPACE, _SQUEEZES_SPACES = 2, 3, 4
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_LONGEST_PIECE = 512


def sentencepiece_definition(data: bytes, tokenizer_config: Json) -> Json:
    """Parse tokenizer.model. Damage raises `ValueError`, `LookupError` or `TypeError`."""
    model = _message(data)
    trainer, normalizer = (_single(model[field][0]) for field in (_TRAINER, _NORMALIZER))
    pieces = list(map(_single, model[_PIECES]))
    scored = [(piece[_SPELLING].decode(), _score(piece)) for piece in pieces]
    token_types = [piece.get(_TYPE) for piece in pieces]
    adds_space = (
        normalizer.get(_ADDS_SPACE, True) and tokenizer_config.get("add_prefix_space") is not False
    )
    settings = PreTokenizer(
        space_prefix="always" if adds_space else "never",
        character_map=normalizer.get(_CHARACTER_MAP, b""),
        squeezes_spaces=bool(normalizer.get(_SQUEEZES_SPACES, True)),
    )
    unknown, algorithm = token_types.index(TokenType.UNKNOWN), trainer.get(_ALGORITHM, _UNIGRAM)
    if algorithm == _UNIGRAM:
        has_bytes = TokenType.BYTE in token_types
        definition = unigram_definition(scored, unknown, settings, has_bytes=has_bytes)
    elif algorithm == _BPE and not (settings.character_map or settings.squeezes_spaces):
        scheme = "always" if tokenizer_config.get("legacy") else "first"
        definition = _bpe_definition(scored, unknown, scheme if adds_space else "never")
    else:
        raise UnsupportedModelError(
            "A tokenizer.model must be Unigram, or BPE that does not normalize its text; "
            "make a tokenizer.json with transformers' `AutoTokenizer.save_pretrained`."
        )
    added = [
        {"id": token, "content": scored[token][0], "special": kind != TokenType.USER_DEFINED}
        for token, kind in enumerate(token_types)
        if kind in (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
    ]
    return definition | {"added_tokens": added}


def _bpe_definition(scored: list[tuple[str, float]], unknown: int, prepend_scheme: str) -> Json:
    return {
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": SPACE,
            "prepend_scheme": prepend_scheme,
            "split": False,
        },
        "model": {
            "type": "BPE",
            "vocab": {spelling: token for token, (spelling, _) in enumerate(scored)},
            "merges": _merges(dict(scored)),
            "unk_token": scored[unknown][0],
            "byte_fallback": True,
        },
    }


def _score(piece: dict[int, Any]) -> float:
    try:
        return float(struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0])
    except struct.error:
        raise ValueError("a score is not a float") from None


def _merges(scores: dict[str, float]) -> list[tuple[str, str]]:
    """Every way of making a piece from two others, the best piece first."""
    if max(map(len, scores)) > _LONGEST_PIECE:
        raise ValueError(f"a piece is longer than {_LONGEST_PIECE} characters")
    return [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=scores.__getitem__, reverse=True)
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in scores and piece[cut:] in scores
    ]


def _single(data: bytes) -> dict[int, Any]:
    """A message in which no field that we read is repeated."""
    return {field: values[-1] for field, values in _message(data).items()}


def _message(data: bytes) -> dict[int, list[Any]]:
    """The fields of a protocol buffer by number: integers for varints, and otherwise bytes."""
    fields: dict[int, list[Any]] = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        field, wire = divmod(tag, 8)
        if wire == _VARINT:
            number, at = _varint(data, at)
            fields[field].append(number)
        else:
            size, start = _varint(data, at) if wire == _DELIMITED else (_FIXED_SIZES[wire], at)
            if (at := start + size) > len(data):
                raise ValueError("it is truncated")
            fields[field].append(data[start:at])
    return fields


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at an offset, seven bits a byte and lowest first, and the offset after it."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a number does not end")
