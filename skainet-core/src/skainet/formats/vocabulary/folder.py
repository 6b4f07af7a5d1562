"""Reads a `Vocabulary` from a folder's tokenizer files."""

import operator
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats.files import damaged, quoted
from skainet.formats.gguf.strings import END
from skainet.formats.vocabulary.definitions import (
    find_definition,
    named_token,
    read_definition,
    read_optional,
)
from skainet.formats.vocabulary.description import (
    BYTE_TOKENS,
    SPACE,
    AlgorithmName,
    Json,
    TokenType,
    Vocabulary,
    index_tokens,
    placeholder,
)
from skainet.formats.vocabulary.merges import merge_table
from skainet.formats.vocabulary.pipeline import UnexportableError, read_pretokenizer, steps
from skainet.formats.vocabulary.postprocessor import read_bos_and_eos, read_pair_format
from skainet.formats.vocabulary.pretokenizers import PreTokenizer
from skainet.formats.vocabulary.templates import templates_in

MAX_TOKENS = 1 << 21

# What transformers assumes of a SentencePiece model where tokenizer_config.json is silent.
_SENTENCEPIECE_DEFAULTS = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}


def from_folder(folder: Path, config: Json | None = None) -> Vocabulary:
    """Read the tokenizer's definition, and the config, stop ids and chat templates beside it.

    `config` stands in for config.json.
    """
    path = find_definition(folder)
    tokenizer_config = read_optional(folder / "special_tokens_map.json")
    tokenizer_config |= read_optional(folder / "tokenizer_config.json")
    if path.name == "tokenizer.model":
        tokenizer_config = _SENTENCEPIECE_DEFAULTS | tokenizer_config
    config = config or read_optional(folder / "config.json")
    try:
        definition = read_definition(path, tokenizer_config, _n_logits(config))
        return _vocabulary(folder, definition, tokenizer_config, config)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it or its settings have a missing or mistyped entry ({quoted(str(error))})"
        raise damaged(path, cause) from None


def _vocabulary(folder: Path, definition: Json, tokenizer_config: Json, config: Json) -> Vocabulary:
    algorithm, templates = _algorithm(definition), templates_in(folder, tokenizer_config)
    n_logits = _n_logits(config)
    added = _added_tokens(folder, definition, tokenizer_config)
    if n_logits:
        added = _drop_unembedded(added, n_logits, " ".join(templates.values()))
    tokens, token_types = _tokens(definition["model"], added, algorithm)
    if n_logits and TokenType.NORMAL in token_types[n_logits:]:
        raise ModelFileError(
            f"The tokenizer in {folder} has {len(tokens):,} tokens, but config.json gives a "
            f"vocab_size of {n_logits:,}; use the tokenizer that the model was trained with."
        )
    ids = index_tokens(tokens)
    bos_and_eos = read_bos_and_eos(definition)
    roles = _roles(definition, tokenizer_config, ids) | bos_and_eos
    # Early Gemma 4 files leave out a BOS, without which the model writes nonsense.
    needs_bos = "bos" in roles and str(config.get("model_type")).startswith("gemma4")
    model = definition["model"]
    try:
        pretokenizer, unexportable = read_pretokenizer(definition, algorithm), ""
        merges = _exported_merges(model, algorithm, ids)
    except UnexportableError as error:
        pretokenizer, merges, unexportable = PreTokenizer(), None, str(error)
    vocabulary = Vocabulary(
        algorithm=algorithm,
        tokens=tokens,
        ids=ids,
        token_types=token_types,
        pretokenizer=pretokenizer,
        merges=merges,
        scores=_scores(model, len(tokens)) if algorithm == "unigram" else None,
        roles=roles,
        add_bos=needs_bos or "bos" in bos_and_eos or bool(tokenizer_config.get("add_bos_token")),
        add_eos="eos" in bos_and_eos or bool(tokenizer_config.get("add_eos_token")),
        templates=templates,
        pair=read_pair_format(definition, tokenizer_config),
        extra_eos_ids=_generation_eos_ids(folder, config),
        n_logits=n_logits,
        lstrip_ids=frozenset(id_ for id_, token in added.items() if token.get("lstrip")),
        rstrip_ids=frozenset(id_ for id_, token in added.items() if token.get("rstrip")),
        unexportable=unexportable,
    )
    return vocabulary.with_library(definition, added)


def _algorithm(definition: Json) -> AlgorithmName:
    """The algorithm whose spelling the tokens have. Whole words are spelled as in WordPiece."""
    model = definition["model"]
    if model.get("end_of_word_suffix"):
        raise UnsupportedModelError("A tokenizer with an `end_of_word_suffix` is not supported.")
    stages = (steps(definition.get(stage)) for stage in ("normalizer", "pre_tokenizer"))
    if any(step["type"] == "ByteLevel" for stage in stages for step in stage):
        return "byte_bpe"
    if isinstance(model["vocab"], list):
        return "unigram"
    marks_words = "merges" not in model or model.get("continuing_subword_prefix")
    return "wordpiece" if marks_words else "character_bpe"


def _exported_merges(
    model: Json, algorithm: AlgorithmName, ids: Mapping[str, int]
) -> NDArray[np.int32] | None:
    """The table of merges, if the model is BPE. Raises `UnexportableError` if GGUF lacks it."""
    has_merges, prefix = "merges" in model, model.get("continuing_subword_prefix")
    if has_merges != algorithm.endswith("bpe") or bool(prefix) != (algorithm == "wordpiece"):
        raise UnexportableError(f"this form of the tokenizer model {quoted(model.get('type'))}")
    if not has_merges:
        return None
    merges = (merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"])
    return merge_table([END.join([*merges, ""])], ids)


def _scores(model: Json, n_tokens: int) -> NDArray[np.float32]:
    with np.errstate(over="raise"):
        scores = np.array([score for _, score in model["vocab"]], np.float32)
    return np.pad(scores, (0, n_tokens - len(scores)))


def _n_logits(config: Json) -> int:
    return min(operator.index(config.get("text_config", config).get("vocab_size", 0)), MAX_TOKENS)


def _added_tokens(folder: Path, definition: Json, tokenizer_config: Json) -> dict[int, Json]:
    """The added tokens by id, from the three files that may hold them. The newest format wins."""
    special = tokenizer_config.get("additional_special_tokens") or ()
    added = {
        id_: {"content": spelling, "special": spelling in special}
        for spelling, id_ in read_optional(folder / "added_tokens.json").items()
    }
    added |= {token["id"]: token for token in definition.get("added_tokens", ())}
    return added | {
        int(i): token for i, token in tokenizer_config.get("added_tokens_decoder", {}).items()
    }


def _drop_unembedded(added: dict[int, Json], size: int, templates: str) -> dict[int, Json]:
    """Drop control tokens with no embedding that no template uses, as Gemma 3 1B's for images."""
    return {
        id_: token
        for id_, token in added.items()
        if id_ < size or not token.get("special") or token["content"] in templates
    }


def _tokens(
    definition: Json, added: Mapping[int, Json], algorithm: str
) -> tuple[list[str], NDArray[np.uint8]]:
    vocab = definition["vocab"]
    if isinstance(vocab, list):
        vocab = index_tokens([spelling for spelling, _ in vocab])
    prefix = definition.get("continuing_subword_prefix")
    used = [*vocab.values(), *added]
    if not 0 <= min(used) <= max(used) < MAX_TOKENS:
        raise ValueError(f"token ids must be from 0 to {MAX_TOKENS - 1}")
    tokens = [""] * (max(used) + 1)
    token_types = np.full(len(tokens), TokenType.UNUSED, np.uint8)
    token_types[used] = TokenType.NORMAL
    for spelling, token in vocab.items():
        tokens[token] = _word_piece(spelling, prefix) if algorithm == "wordpiece" else spelling
    if definition.get("byte_fallback"):
        byte_ids = [vocab[spelling] for spelling in BYTE_TOKENS if spelling in vocab]
        token_types[byte_ids] = TokenType.BYTE
    for token, entry in added.items():
        tokens[token] = entry["content"]
        if entry["content"].strip(SPACE):  # Gemma lists runs of spaces, which its merges make
            token_types[token] = (
                TokenType.CONTROL if entry.get("special") else TokenType.USER_DEFINED
            )
    for token in np.flatnonzero(token_types == TokenType.UNUSED).tolist():
        tokens[token] = placeholder(token)
    return tokens, token_types


def _word_piece(spelling: str, prefix: str | None) -> str:
    """A WordPiece token as GGUF spells it, which marks a word's start, not its continuation."""
    return spelling[len(prefix) :] if prefix and spelling.startswith(prefix) else SPACE + spelling


def _roles(definition: Json, tokenizer_config: Json, ids: Mapping[str, int]) -> dict[str, int]:
    spellings = {role: named_token(tokenizer_config, role) for role in ("bos", "eos", "pad")}
    model = definition["model"]
    unknown = model.get("unk_id")
    spellings["unk"] = model.get("unk_token") if unknown is None else model["vocab"][unknown][0]
    return {role: ids[name] for role, name in spellings.items() if name and name in ids}


def _generation_eos_ids(folder: Path, config: Json) -> frozenset[int]:
    ends = read_optional(folder / "generation_config.json").get("eos_token_id")
    ends = config.get("eos_token_id") if ends is None else ends
    return frozenset(ends if isinstance(ends, list) else () if ends is None else [ends])
