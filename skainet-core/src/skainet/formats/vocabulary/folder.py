"""The tokenizer that a folder's files describe."""

import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from skainet.errors import ModelFileError
from skainet.formats.files import damaged, quoted, read_json, read_text
from skainet.formats.gguf_strings import END
from skainet.formats.vocabulary.definitions import find_definition, named_token, read_definition
from skainet.formats.vocabulary.description import (
    SPACE,
    Json,
    Kind,
    Vocabulary,
    filler,
    index_tokens,
)
from skainet.formats.vocabulary.merges import merge_table
from skainet.formats.vocabulary.pipeline import read_pretokenizer, steps, unsupported

MAX_TOKENS = 1 << 21

# What transformers assumes of a SentencePiece model where its settings are silent.
_SENTENCEPIECE_SETTINGS = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}


def from_folder(folder: Path) -> Vocabulary:
    """From the tokenizer's definition, with the settings, stop ids and chat templates beside it."""
    path = find_definition(folder)
    settings = _optional(folder / "special_tokens_map.json")
    settings |= _optional(folder / "tokenizer_config.json")
    if path.name == "tokenizer.model":
        settings = _SENTENCEPIECE_SETTINGS | settings
    config = _optional(folder / "config.json")
    try:
        definition = read_definition(path, settings, _model_size(config))
        return _vocabulary(folder, definition, settings, config)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it or its settings have a missing or mistyped entry ({quoted(str(error))})"
        raise damaged(path, cause) from None


def _vocabulary(folder: Path, definition: Json, settings: Json, config: Json) -> Vocabulary:
    model, templates = _model(definition), _templates(folder, settings)
    model_size = _model_size(config)
    added = _added_tokens(folder, definition, settings)
    if model_size:
        added = _without_idle_surplus(added, model_size, " ".join(templates.values()))
    tokens, kinds = _tokens(definition["model"], added, model)
    if model_size and Kind.NORMAL in kinds[model_size:]:
        raise ModelFileError(
            f"The tokenizer in {folder} has {len(tokens):,} tokens, but config.json gives a "
            f"vocab_size of {model_size:,}; use the tokenizer that the model was trained with."
        )
    ids = index_tokens(tokens)
    framing = _framing(definition)
    roles = _roles(definition, settings, ids) | framing
    listed = definition["model"].get("merges", ())
    merges = (merge if isinstance(merge, str) else " ".join(merge) for merge in listed)
    return Vocabulary(
        model=model,
        tokens=tokens,
        ids=ids,
        kinds=kinds,
        pretokenizer=read_pretokenizer(definition),
        merges=merge_table([END.join([*merges, ""])], ids),
        scores=None,
        roles=roles,
        add_bos="bos" in framing or bool(settings.get("add_bos_token")),
        add_eos="eos" in framing or bool(settings.get("add_eos_token")),
        templates=templates,
        more_eos_ids=_generation_ends(folder, config),
        model_size=model_size,
        strips_before=frozenset(id_ for id_, token in added.items() if token.get("lstrip")),
        strips_after=frozenset(id_ for id_, token in added.items() if token.get("rstrip")),
    )


def _optional(path: Path) -> Json:
    return read_json(path) if path.exists() else {}


def _model(definition: Json) -> Literal["bytes", "characters", "wordpiece"]:
    model = definition["model"]
    prefix = model.get("continuing_subword_prefix")
    if prefix == "##" and "merges" not in model:
        return "wordpiece"
    if "merges" not in model or prefix or model.get("end_of_word_suffix"):
        raise unsupported("tokenizer model", model)
    splitters = (step["type"] for step in steps(definition.get("pre_tokenizer")))
    return "bytes" if "ByteLevel" in splitters else "characters"


def _model_size(config: Json) -> int:
    return min(operator.index(config.get("text_config", config).get("vocab_size", 0)), MAX_TOKENS)


def _added_tokens(folder: Path, definition: Json, settings: Json) -> dict[int, Json]:
    """By id, from the three places in which transformers has kept them, the latest last."""
    special = settings.get("additional_special_tokens") or ()
    added = {
        id_: {"content": spelling, "special": spelling in special}
        for spelling, id_ in _optional(folder / "added_tokens.json").items()
    }
    added |= {token["id"]: token for token in definition.get("added_tokens", ())}
    return added | {int(i): token for i, token in settings.get("added_tokens_decoder", {}).items()}


def _without_idle_surplus(added: dict[int, Json], size: int, templates: str) -> dict[int, Json]:
    """Gemma 3 1B lists a control token for images, for which its weights have no row."""
    return {
        id_: token
        for id_, token in added.items()
        if id_ < size or not token.get("special") or token["content"] in templates
    }


def _tokens(
    definition: Json, added: Mapping[int, Json], model: str
) -> tuple[list[str], NDArray[np.uint8]]:
    vocab: dict[str, int] = definition["vocab"]
    used = [*vocab.values(), *added]
    if not 0 <= min(used) <= max(used) < MAX_TOKENS:
        raise ValueError(f"token ids must be from 0 to {MAX_TOKENS - 1}")
    tokens = [""] * (max(used) + 1)
    kinds = np.full(len(tokens), Kind.UNUSED, np.uint8)
    kinds[used] = Kind.NORMAL
    for spelling, token in vocab.items():
        tokens[token] = _word_piece(spelling) if model == "wordpiece" else spelling
    if definition.get("byte_fallback"):
        spellings = (f"<0x{byte:02X}>" for byte in range(256))
        kinds[[vocab[spelling] for spelling in spellings if spelling in vocab]] = Kind.BYTE
    for token, entry in added.items():
        tokens[token] = entry["content"]
        if entry["content"].strip(SPACE):  # Gemma lists runs of spaces, which its merges make
            kinds[token] = Kind.CONTROL if entry.get("special") else Kind.USER_DEFINED
    for token in np.flatnonzero(kinds == Kind.UNUSED).tolist():
        tokens[token] = filler(token)
    return tokens, kinds


def _word_piece(spelling: str) -> str:
    """BERT marks the pieces that continue a word; we, like GGUF, mark those that start one."""
    return spelling[2:] if spelling.startswith("##") else SPACE + spelling


def _roles(definition: Json, settings: Json, ids: Mapping[str, int]) -> dict[str, int]:
    spellings = {role: named_token(settings, role) for role in ("bos", "eos", "pad")}
    spellings["unk"] = definition["model"].get("unk_token")
    return {role: ids[name] for role, name in spellings.items() if name and name in ids}


def _framing(definition: Json) -> dict[str, int]:
    """The tokens that the post-processor puts before ("bos") and after ("eos") every text."""
    for step in steps(definition.get("post_processor")):
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            return {"bos": step["cls"][1], "eos": step["sep"][1]}
        if step["type"] == "TemplateProcessing":
            ends = {"bos": step["single"][0], "eos": step["single"][-1]}
            return {
                role: step["special_tokens"][item["SpecialToken"]["id"]]["ids"][0]
                for role, item in ends.items()
                if "SpecialToken" in item
            }
    return {}


def _generation_ends(folder: Path, config: Json) -> frozenset[int]:
    ends = _optional(folder / "generation_config.json").get("eos_token_id")
    ends = config.get("eos_token_id") if ends is None else ends
    return frozenset(ends if isinstance(ends, list) else () if ends is None else [ends])


def _templates(folder: Path, settings: Json) -> dict[str, str]:
    inline = settings.get("chat_template")
    inline = inline or _optional(folder / "chat_template.json").get("chat_template") or []
    if isinstance(inline, str):
        inline = [{"name": "default", "template": inline}]
    templates = {entry["name"]: str(entry["template"]) for entry in inline}
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    files["default"] = folder / "chat_template.jinja"
    for name, path in files.items():
        if path.exists():
            templates[name] = read_text(path)
    return templates
