"""Reads tokenizer.json, tokenizer.model or vocab.txt, each into the shape of tokenizer.json."""

from pathlib import Path

from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats.files import damaged, map_file, parse_json, quoted, read_json
from skainet.formats.vocabulary.description import Json, index_tokens
from skainet.formats.vocabulary.pretokenizers import PreTokenizer
from skainet.formats.vocabulary.recipes import wordpiece_definition
from skainet.formats.vocabulary.sentencepiece import sentencepiece_definition
from skainet.formats.vocabulary.version2 import as_version_1

DEFINITION_FILES = ("tokenizer.json", "tokenizer.model", "vocab.txt")
"""The first that a folder has is used."""
MAX_DEFINITION_BYTES = 128 << 20

_BERT_MARKERS = {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}


def find_definition(folder: Path) -> Path:
    """The first of `DEFINITION_FILES` that a folder has."""
    for name in DEFINITION_FILES:
        if (folder / name).exists():
            return folder / name
    raise ModelFileError(
        f"{folder} has no tokenizer.json, tokenizer.model or vocab.txt; download it too, "
        "or make it with transformers' `AutoTokenizer.save_pretrained`."
    )


def read_definition(path: Path, tokenizer_config: Json, n_logits: int) -> Json:
    """Read a tokenizer's file. `tokenizer_config` supplies what the two older formats lack."""
    with map_file(path) as mapping:
        if len(mapping) > MAX_DEFINITION_BYTES:
            raise damaged(path, f"it is larger than the limit of {MAX_DEFINITION_BYTES >> 20} MB")
        data = mapping[:]
    if path.name == "tokenizer.model":
        return sentencepiece_definition(data, tokenizer_config)
    if path.name == "vocab.txt":
        # Either alone is sound: a model may have spare rows, and a file no last line break.
        if (n_lines := data.count(b"\n") + 1) < n_logits and not data.endswith(b"\n"):
            raise damaged(path, f"it is cut off in line {n_lines:,} of {n_logits:,}")
        return _bert_definition(data.decode("utf-8-sig"), tokenizer_config)
    definition: Json = parse_json(path, data, "it")
    version = definition.get("version", "1.0")
    if version not in ("1.0", "2.0"):
        raise UnsupportedModelError(f"{path} has the unknown version {quoted(version)}.")
    return definition if version == "1.0" else as_version_1(definition)


def named_token(tokenizer_config: Json, role: str, default: str | None = None) -> str | None:
    """The spelling that tokenizer_config.json gives for a role such as "bos"."""
    named = tokenizer_config.get(f"{role}_token", default)
    spelling: str | None = named["content"] if isinstance(named, dict) else named
    return spelling


def _bert_definition(text: str, tokenizer_config: Json) -> Json:
    """Parse vocab.txt, a token a line. `splitlines` would take some tokens for line ends."""
    vocab = index_tokens(text.replace("\r\n", "\n").rstrip("\n").split("\n"))
    markers = {
        role: named_token(tokenizer_config, role, usual) for role, usual in _BERT_MARKERS.items()
    }
    lowercase, strip = (
        tokenizer_config.get("do_lower_case", True),
        tokenizer_config.get("strip_accents"),
    )
    settings = PreTokenizer(
        lowercase=lowercase, strip_accents=lowercase if strip is None else strip
    )
    definition = wordpiece_definition(vocab, str(markers["unk"]), settings)
    splits_chinese = tokenizer_config.get("tokenize_chinese_chars", True)
    definition["normalizer"]["handle_chinese_chars"] = splits_chinese
    return definition | {
        "added_tokens": [
            {"id": vocab[marker], "content": marker, "special": True}
            for marker in markers.values()
            if marker in vocab
        ],
        "post_processor": {
            "type": "BertProcessing",
            **{role: (markers[role], vocab[str(markers[role])]) for role in ("cls", "sep")},
        },
    }


def read_optional(path: Path) -> Json:
    """A file of settings, which are empty if it does not exist."""
    return read_json(path) if path.exists() else {}
