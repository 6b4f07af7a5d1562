"""The names of GGUF's tokenizer.* keys, and a `Vocabulary` written as such keys."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.errors import UnsupportedModelError
from skainet.formats.vocabulary.description import (
    END_ROLES,
    ENDS_OF_TURN,
    TokenType,
    Vocabulary,
    placeholder,
)
from skainet.formats.vocabulary.pretokenizers import name_of

GGUF_PREFIX = "tokenizer.ggml."
SPACE_PREFIX_KEY = "skainet_space_prefix"
"""Our own key, as GGUF's say whether there is a space prefix, but not where."""
PAIR_SEPARATOR_KEY, PAIR_TYPES_KEY = "skainet_pair_separator", "skainet_pair_has_types"
"""Our own keys for a `PairFormat`."""
TEMPLATE_KEY = "tokenizer.chat_template"
GGUF_ROLES = {
    "bos": "bos_token_id",
    "eos": "eos_token_id",
    "eot": "eot_token_id",
    "eom": "eom_token_id",
    "unk": "unknown_token_id",
    "pad": "padding_token_id",
    **{
        f"fim_{part}": f"fim_{part}_token_id" for part in ("pre", "suf", "mid", "pad", "rep", "sep")
    },
}


def to_gguf(vocabulary: Vocabulary) -> dict[str, Any]:
    """The tokenizer.* keys, with unused tokens added to make up the model's size.

    Values are strings, integers, flags, bytes, lists of strings, and int32 or float32 arrays.
    """
    if vocabulary.unexportable:
        raise UnsupportedModelError(
            f"The model cannot be converted, as GGUF has no place for {vocabulary.unexportable}; "
            "load it as it is."
        )
    extra = range(len(vocabulary.tokens), vocabulary.n_logits)
    token_types = np.pad(vocabulary.token_types, (0, len(extra)), constant_values=TokenType.UNUSED)
    keys = {
        **_model_keys(vocabulary, len(extra)),
        "tokens": [*vocabulary.tokens, *map(placeholder, extra)],
        "token_type": token_types.astype(np.int32),
        **{GGUF_ROLES[role]: token for role, token in _roles(vocabulary).items()},
        "add_bos_token": vocabulary.add_bos,
        "add_eos_token": vocabulary.add_eos,
    }
    if vocabulary.add_eos and vocabulary.pair.separator:
        keys[PAIR_SEPARATOR_KEY] = np.array(vocabulary.pair.separator, np.int32)
        keys[PAIR_TYPES_KEY] = vocabulary.pair.has_types
    templates = {
        TEMPLATE_KEY + ("" if name == "default" else f".{name}"): source
        for name, source in vocabulary.templates.items()
    }
    return {GGUF_PREFIX + key: value for key, value in keys.items()} | templates


def _roles(vocabulary: Vocabulary) -> dict[str, int]:
    """The roles, with extra end tokens in the free ones: GGUF has three, and no list."""
    free = (role for role in END_ROLES if role not in vocabulary.roles)
    unnamed = vocabulary.extra_eos_ids - {vocabulary.roles.get(role) for role in END_ROLES}
    unknown_first = sorted(unnamed, key=lambda token: vocabulary.tokens[token] in ENDS_OF_TURN)
    return {**vocabulary.roles, **dict(zip(free, unknown_first, strict=False))}


def _model_keys(vocabulary: Vocabulary, n_extra: int) -> dict[str, Any]:
    if vocabulary.algorithm == "wordpiece":
        return {
            "model": "bert",
            "seperator_token_id": vocabulary.roles["eos"],  # GGUF's spelling
            "normalizer.lowercase": vocabulary.pretokenizer.lowercase,
            "normalizer.strip_accents": vocabulary.pretokenizer.strip_accents,
        }
    if vocabulary.algorithm == "byte_bpe":
        merges = _spelled_merges(vocabulary)
        return {"model": "gpt2", "pre": name_of(vocabulary.pretokenizer), "merges": merges}
    keys: dict[str, Any] = {"add_space_prefix": vocabulary.adds_space}
    if vocabulary.algorithm == "unigram":
        if table := vocabulary.pretokenizer.character_map:
            keys["precompiled_charsmap"] = table
        return keys | {
            "model": "t5",
            "scores": np.pad(_scores(vocabulary), (0, n_extra)),
            "remove_extra_whitespaces": vocabulary.pretokenizer.squeezes_spaces,
        }
    keys[SPACE_PREFIX_KEY] = vocabulary.pretokenizer.space_prefix
    if vocabulary.merges is not None and "<turn|>" in vocabulary.ids:
        return keys | {"model": "gemma4", "merges": _spelled_merges(vocabulary)}
    return keys | {"model": "llama", "scores": np.pad(_scores(vocabulary), (0, n_extra))}


def _spelled_merges(vocabulary: Vocabulary) -> list[str]:
    assert vocabulary.merges is not None
    made = ((vocabulary.tokens[token], cut) for token, cut in vocabulary.merges.tolist())
    return [f"{spelling[:cut]} {spelling[cut:]}" for spelling, cut in made]


def _scores(vocabulary: Vocabulary) -> NDArray[np.float32]:
    """The tokens' scores, if need be recovered from the order of the merges."""
    if vocabulary.scores is not None:
        return vocabulary.scores
    assert vocabulary.merges is not None
    scores = np.full(len(vocabulary.tokens), -len(vocabulary.merges), np.float32)
    tokens, first_merge = np.unique(vocabulary.merges[:, 0], return_index=True)
    scores[tokens] = -first_merge
    return scores
