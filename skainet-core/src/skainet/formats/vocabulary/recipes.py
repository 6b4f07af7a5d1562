"""The tokenizer.json of WordPiece and of Unigram, for files that hold only tokens and settings."""

import base64
from collections.abc import Iterable, Mapping

from skainet.formats.vocabulary.description import SPACE, Json
from skainet.formats.vocabulary.pretokenizers import PreTokenizer


def wordpiece_definition(vocab: Mapping[str, int], unknown: str, settings: PreTokenizer) -> Json:
    """BERT's tokenizer. In `vocab`, "##" starts a token that continues a word."""
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "lowercase": settings.lowercase,
            "strip_accents": settings.strip_accents,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "vocab": vocab,
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }


def unigram_definition(
    pieces: Iterable[tuple[str, float]], unknown: int, settings: PreTokenizer, *, has_bytes: bool
) -> Json:
    """SentencePiece's Unigram, from each token's spelling and score."""
    normalizers: list[Json] = []
    if settings.character_map:
        character_map = base64.b64encode(settings.character_map).decode()
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": character_map})
    if settings.squeezes_spaces:
        normalizers.append(_replace({"Regex": " {2,}"}, " "))
        normalizers.append(_replace({"Regex": r"\A | \z"}, ""))
    if settings.space_prefix != "never":
        normalizers.append({"type": "Prepend", "prepend": SPACE})
    normalizers.append(_replace({"String": " "}, SPACE))
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "model": {
            "type": "Unigram",
            "vocab": list(pieces),
            "unk_id": unknown,
            "byte_fallback": has_bytes,
        },
    }


def _replace(pattern: Json, content: str) -> Json:
    return {"type": "Replace", "pattern": pattern, "content": content}
