"""Reads a `Vocabulary` from GGUF's tokenizer.* keys."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast, get_args

import numpy as np
from numpy.typing import NDArray

from skainet.errors import UnsupportedModelError
from skainet.formats.files import quoted
from skainet.formats.gguf.header import Metadata
from skainet.formats.gguf.strings import END
from skainet.formats.vocabulary import pretokenizers
from skainet.formats.vocabulary.description import (
    SPACE,
    AlgorithmName,
    Json,
    PairFormat,
    TokenType,
    Vocabulary,
    damaged_tokenizer,
    index_tokens,
)
from skainet.formats.vocabulary.gguf_keys import (
    GGUF_PREFIX,
    GGUF_ROLES,
    PAIR_SEPARATOR_KEY,
    PAIR_TYPES_KEY,
    SPACE_PREFIX_KEY,
    TEMPLATE_KEY,
)
from skainet.formats.vocabulary.merges import merge_table
from skainet.formats.vocabulary.pretokenizers import PreTokenizer, SpacePrefix
from skainet.formats.vocabulary.recipes import unigram_definition, wordpiece_definition

T = TypeVar("T")

_ALGORITHMS: dict[str, AlgorithmName] = {
    "llama": "character_bpe",
    "bert": "wordpiece",
    "gpt2": "byte_bpe",
    "gemma4": "character_bpe",
    "t5": "unigram",
}
_DEFAULT_ROLES = {
    "llama": {"unk": 0, "bos": 1, "eos": 2},
    "bert": {"pad": 0, "unk": 100, "bos": 101, "eos": 102},
    "gpt2": {},
    "gemma4": {},
    "t5": {"pad": 0, "eos": 1, "unk": 2},
}
_OLD_ROLE_KEYS = {
    "fim_pre": "prefix_token_id",
    "fim_suf": "suffix_token_id",
    "fim_mid": "middle_token_id",
}
_WITH_BOS = (
    "llama-bpe",
    "llama3",
    "llama-v3",
    "falcon3",
    "lfm2",
    "tekken",
    "pixtral",
    "roberta-bpe",
    "modern-bert",
)


class _Keys:
    """The tokenizer.ggml.* keys, each checked for its type as it is read."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self._metadata = metadata

    def __contains__(self, name: str) -> bool:
        return GGUF_PREFIX + name in self._metadata

    def _value(self, name: str) -> Any:
        if name not in self:
            raise damaged_tokenizer(f"the key {GGUF_PREFIX}{name} is missing")
        return self._metadata[GGUF_PREFIX + name]

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        if default is not None and name not in self:
            return default
        return _typed(GGUF_PREFIX + name, self._value(name), kind)

    def strings(self, name: str) -> list[str]:
        strings = _typed(GGUF_PREFIX + name, self._value(name), list)
        if strings and not isinstance(strings[0], str):
            raise damaged_tokenizer(f"{GGUF_PREFIX}{name} does not hold strings")
        return strings

    def texts(self, name: str) -> Iterable[str]:
        """The strings, each followed by END. A file gives them without making one for each."""
        file, key = self._metadata, GGUF_PREFIX + name
        if isinstance(file, Metadata) and key in file and (texts := file.texts(key)):
            return texts
        return [END.join([*self.strings(name), ""])]

    def integers(self, name: str) -> list[int]:
        integers = np.ravel(self._value(name) if name in self else [])
        if integers.size and integers.dtype.kind not in "iu":
            raise damaged_tokenizer(f"{GGUF_PREFIX}{name} does not hold integers")
        return list(map(int, integers))

    def data(self, name: str) -> bytes:
        value = self._value(name) if name in self else b""
        return value if isinstance(value, bytes) else bytes(n & 0xFF for n in self.integers(name))

    def numbers(self, name: str, size: int, default: float) -> NDArray[Any]:
        numbers = np.asarray(self._value(name)) if name in self else np.full(size, default)
        if numbers.shape != (size,) or numbers.dtype.kind not in "iuf":
            raise damaged_tokenizer(
                f"{GGUF_PREFIX}{name} does not hold a number for each of the {size:,} tokens"
            )
        return numbers


def _typed(key: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise damaged_tokenizer(f"{key} is {quoted(value)}, which is not of type {kind.__name__}")
    return value


def from_gguf(metadata: Mapping[str, Any]) -> Vocabulary:
    """Read the vocabulary from GGUF's metadata, under its full keys."""
    keys = _Keys(metadata)
    model = _model(keys)
    pre = _pre(keys) if model == "gpt2" else None
    pretokenizer = _pretokenizer(model, keys) if pre is None else pretokenizers.by_name(pre)
    tokens = keys.strings("tokens")
    ids = index_tokens(tokens)
    merges = merge_table(keys.texts("merges"), ids) if model in ("gpt2", "gemma4") else None
    token_types = keys.numbers("token_type", len(tokens), TokenType.NORMAL).astype(np.uint8)
    is_scored = model in ("llama", "t5")
    scores = keys.numbers("scores", len(tokens), 0).astype(np.float32) if is_scored else None
    adds_bos = pre in _WITH_BOS if pre else model != "t5"
    adds_eos = model == "t5" or pre in ("roberta-bpe", "modern-bert")
    roles = _roles(model, keys)
    is_phi3 = model == "llama" and metadata.get("general.architecture") == "phi3"
    vocabulary = Vocabulary(
        algorithm=_ALGORITHMS[model],
        tokens=tokens,
        ids=ids,
        token_types=token_types,
        pretokenizer=pretokenizer,
        merges=merges,
        scores=scores,
        roles=roles,
        add_bos=model == "bert" or keys.get("add_bos_token", bool, adds_bos),
        add_eos=model == "bert" or keys.get("add_eos_token", bool, adds_eos),
        templates=_templates(metadata),
        pair=_pair_format(keys, roles, metadata.get("general.architecture")),
        extra_eos_ids=frozenset(keys.integers("eos_token_ids")),  # Ollama's key
        # RoBERTa's mask takes the space before it. GGUF has no key for this.
        lstrip_ids=frozenset([ids["<mask>"]] if pre == "roberta-bpe" and "<mask>" in ids else []),
        rstrip_ids=_phi3_turn_markers(ids) if is_phi3 else frozenset(),
    )
    if model not in ("bert", "t5"):
        return vocabulary
    added = {i: {"content": s} for s, i in vocabulary.of_type(TokenType.USER_DEFINED).items()}
    return vocabulary.with_library(_definition(vocabulary), added)


def _definition(vocabulary: Vocabulary) -> Json:
    """The tokenizer.json of a WordPiece or Unigram vocabulary."""
    unknown, settings = vocabulary.roles["unk"], vocabulary.pretokenizer
    if vocabulary.scores is not None:
        pieces = zip(vocabulary.tokens, vocabulary.scores.tolist(), strict=True)
        has_bytes = TokenType.BYTE in vocabulary.token_types
        return unigram_definition(pieces, unknown, settings, has_bytes=has_bytes)
    spellings = list(vocabulary.tokens)
    if sum(spelling.startswith(2 * SPACE) for spelling in spellings) > len(spellings) // 10:
        raise UnsupportedModelError(
            "The file has a SentencePiece vocabulary that its converter took for WordPiece, so "
            "text would be cut wrongly; load or convert the model's SafeTensors instead."
        )
    for spelling, token in vocabulary.of_type(TokenType.NORMAL).items():
        spellings[token] = spelling[1:] if spelling.startswith(SPACE) else f"##{spelling}"
    return wordpiece_definition(index_tokens(spellings), spellings[unknown], settings)


def _model(keys: _Keys) -> str:
    model = keys.get("model", str)
    if model not in _ALGORITHMS:
        raise UnsupportedModelError(
            f"The tokenizer model {quoted(model)} is not supported, only {', '.join(_ALGORITHMS)}."
        )
    is_ollamas_gemma4 = model == "llama" and keys.get("pre", str, "") == "gemma4"
    return "gemma4" if is_ollamas_gemma4 else model


def _pre(keys: _Keys) -> str:
    if "pre" in keys:
        return keys.get("pre", str)
    return pretokenizers.infer_name(keys.strings("tokens"))


def _pretokenizer(model: str, keys: _Keys) -> PreTokenizer:
    if model == "bert":
        lowercase = keys.get("normalizer.lowercase", bool, True)
        strip_accents = keys.get("normalizer.strip_accents", bool, lowercase)
        return PreTokenizer(lowercase=lowercase, strip_accents=strip_accents)
    if model == "t5":
        return PreTokenizer(
            space_prefix="always" if keys.get("add_space_prefix", bool, False) else "never",
            character_map=keys.data("precompiled_charsmap"),
            squeezes_spaces=keys.get("remove_extra_whitespaces", bool, False),
        )
    if not keys.get("add_space_prefix", bool, model == "llama"):
        return PreTokenizer()
    # After a control token, the tokenizer.json of Llama 2 and of Phi-3 adds a space where their
    # templates write none, and Mistral's adds none where its templates write one. "start" fits all.
    where = keys.get(SPACE_PREFIX_KEY, str, "start")
    if where not in get_args(SpacePrefix):
        raise damaged_tokenizer(f"{GGUF_PREFIX}{SPACE_PREFIX_KEY} is {quoted(where)}")
    return PreTokenizer(space_prefix=cast(SpacePrefix, where))


def _roles(model: str, keys: _Keys) -> dict[str, int]:
    names = GGUF_ROLES | {
        role: old for role, old in _OLD_ROLE_KEYS.items() if GGUF_ROLES[role] not in keys
    }
    if model == "bert":
        start = "cls_token_id" if "cls_token_id" in keys else "bos_token_id"
        names = names | {"bos": start, "eos": "seperator_token_id"}
    given = {role: keys.get(name, int) for role, name in names.items() if name in keys}
    if given.get("pad") in (-1, 2**32 - 1):  # from a config.json that said "none" in this way
        del given["pad"]
    return _DEFAULT_ROLES[model] | given


def _pair_format(keys: _Keys, roles: Mapping[str, int], architecture: object) -> PairFormat:
    """Our own keys, or else the custom of BERT, of RoBERTa (two separators) or of ModernBERT."""
    if separator := keys.integers(PAIR_SEPARATOR_KEY):
        return PairFormat(tuple(separator), keys.get(PAIR_TYPES_KEY, bool, False))
    if keys.get("model", str) == "bert":
        return PairFormat((roles["eos"],), has_types=True)
    count = 2 if architecture == "bert" else 1 if architecture == "modern-bert" else 0
    return PairFormat((roles["eos"],) * count if "eos" in roles else ())


def _templates(metadata: Mapping[str, Any]) -> dict[str, str]:
    return {
        key.removeprefix(TEMPLATE_KEY)[1:] or "default": _typed(key, metadata[key], str)
        for key in metadata
        if key == TEMPLATE_KEY or key.startswith(TEMPLATE_KEY + ".")
    }


def _phi3_turn_markers(ids: Mapping[str, int]) -> frozenset[int]:
    """The tokens that strip the newline after them in Phi-3. GGUF has no key for this."""
    markers = ("<|system|>", "<|user|>", "<|assistant|>", "<|end|>")
    return frozenset(ids[marker] for marker in markers if marker in ids)
