"""llama2.c's tokenizer file, translated to GGUF's keys for a SentencePiece vocabulary.

The file is the longest token's length and then, for each token, a score, a length and its bytes.
"""

import struct
from itertools import product
from pathlib import Path
from typing import Any

from skainet.errors import ModelFileError
from skainet.formats.files import damaged, map_file, truncated
from skainet.formats.vocabulary import BYTE_TOKENS, TokenType

MAX_TOKEN_BYTES = 1024

_TOKEN_HEAD = struct.Struct("<fI")
_MARKERS = {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL}


def tokenizer_metadata(model: Path, n_vocab: int) -> dict[str, Any]:
    """Reads the tokenizer that lies beside a model, or in the folder above."""
    pieces, scores = _read_pieces(_find(model, n_vocab), n_vocab)
    byte_ids = slice(len(_MARKERS), len(_MARKERS) + 256)
    if pieces[byte_ids] == [chr(byte) for byte in range(256)]:  # as early files spell them
        pieces[byte_ids] = BYTE_TOKENS
    tokens = [*_MARKERS, *(piece.replace(" ", "▁") for piece in pieces[len(_MARKERS) :])][:n_vocab]
    types = _MARKERS | dict.fromkeys(BYTE_TOKENS, TokenType.BYTE)
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": scores,
        "tokenizer.ggml.token_type": [int(types.get(token, TokenType.NORMAL)) for token in tokens],
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.add_bos_token": True,
    }


def _find(model: Path, n_vocab: int) -> Path:
    """llama2.c names a vocabulary that it trains after its size, and trains models into out/."""
    names = (f"tok{n_vocab}.bin", "tokenizer.bin")
    for folder, name in product(model.parents[:2], names):
        if (folder / name).exists():
            return folder / name
    raise ModelFileError(
        f"The tokenizer of {model} is missing; put llama2.c's {names[1]} or {names[0]} beside it."
    )


def _read_pieces(path: Path, n_vocab: int) -> tuple[list[str], list[float]]:
    pieces, scores, end = [], [], 4
    with map_file(path) as mapping:
        size = len(mapping)
        for index in range(n_vocab):
            start = end + _TOKEN_HEAD.size
            score, length = _TOKEN_HEAD.unpack_from(mapping, end) if start <= size else (0.0, 0)
            if length > MAX_TOKEN_BYTES:
                raise damaged(path, f"it gives token {index} a length of {length:,} bytes")
            end = start + length
            if end > size:
                raise truncated(path, f"token {index:,} of the model's {n_vocab:,}", end, size)
            pieces.append(mapping[start:end].decode(errors="replace"))
            scores.append(score)
    if end < size:
        raise ModelFileError(
            f"{path} has more than the {n_vocab:,} tokens of the model's vocabulary; "
            "use the tokenizer that the model was trained with."
        )
    return pieces, scores
