"""The normalizer and pre-tokenizer of a tokenizer.json in GGUF's terms, for `convert`."""

import base64
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from skainet.formats.files import quoted
from skainet.formats.vocabulary.description import SPACE, AlgorithmName
from skainet.formats.vocabulary.pretokenizers import GPT2_WORDS, PreTokenizer, SpacePrefix

Step = dict[str, Any]

_METASPACE: dict[str, SpacePrefix] = {"always": "missing", "first": "first", "never": "never"}
_SENTENCEPIECE = {"Prepend", "Replace", "Metaspace", "Split"}
_STEPS_IN_GGUF = {
    "byte_bpe": {"NFC", "Split", "Digits", "ByteLevel"},
    "character_bpe": _SENTENCEPIECE,
    "unigram": _SENTENCEPIECE | {"Precompiled", "Strip", "WhitespaceSplit"},
    "wordpiece": {"BertNormalizer", "BertPreTokenizer"},
}


def steps(step: Step | None) -> Iterator[Step]:
    """The steps of one stage of the pipeline, with sequences flattened."""
    if step and step["type"] == "Sequence":
        for inner in (
            step.get("normalizers") or step.get("pretokenizers") or step.get("processors", ())
        ):
            yield from steps(inner)
    elif step:
        yield step


class UnexportableError(Exception):
    """Names a part of a tokenizer that GGUF has no place for."""


def read_pretokenizer(definition: dict[str, Any], algorithm: AlgorithmName) -> PreTokenizer:
    """Translate the normalizer and the pre-tokenizer, or raise `UnexportableError`."""
    result = PreTokenizer(ignore_merges=bool(definition["model"].get("ignore_merges")))
    for stage, translate in ("normalizer", _with_normalizer), ("pre_tokenizer", _with_splitter):
        for step in steps(definition.get(stage)):
            is_known = step["type"] in _STEPS_IN_GGUF[algorithm]
            if not is_known or (translated := translate(result, step)) is None:
                raise UnexportableError(f"the {stage.replace('_', '-')} {quoted(step['type'])}")
            result = translated
    if algorithm != "byte_bpe" and result.patterns:
        raise UnexportableError("the pre-tokenizer 'Split'")
    return result


def _with_normalizer(so_far: PreTokenizer, step: Step) -> PreTokenizer | None:
    match step:
        case {"type": "NFC"}:
            return replace(so_far, unicode_form="NFC")
        case {"type": "Precompiled", "precompiled_charsmap": table}:
            return replace(so_far, character_map=base64.b64decode(table or ""))
        case {"type": "Strip"} | {"pattern": {"Regex": " {2,}" | r"\A | \z"}}:
            return replace(so_far, squeezes_spaces=True)
        case {"type": "Prepend", "prepend": prefix} if prefix == SPACE:
            return replace(so_far, space_prefix="always")
        case {"type": "Replace", "pattern": {"String": " "}, "content": space} if space == SPACE:
            return so_far  # all of SentencePiece does this
        case {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}:
            lowercase, strip = step["lowercase"], step.get("strip_accents")
            return replace(
                so_far, lowercase=lowercase, strip_accents=lowercase if strip is None else strip
            )
    return None


def _with_splitter(so_far: PreTokenizer, step: Step) -> PreTokenizer | None:
    pattern: str | None = None
    match step:
        case {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": str()}}:
            pattern = step["pattern"]["Regex"]
        case {
            "type": "Split",
            "behavior": "Removed",
            "invert": True,
            "pattern": {"Regex": str()},
        }:
            pattern = step["pattern"]["Regex"]  # Phi-4's, which matches every character
        case {"type": "Split", "behavior": "MergedWithPrevious", "pattern": {"String": " "}}:
            pass  # Gemma looks for spaces after its normalizer has replaced them all
        case {"type": "Digits"}:
            pattern = r"\p{N}" if step["individual_digits"] else r"\p{N}+"
        case {"type": "ByteLevel"} if not (step["add_prefix_space"] and so_far.patterns):
            pattern = GPT2_WORDS if step.get("use_regex", True) else None
            so_far = replace(
                so_far, space_prefix="missing" if step["add_prefix_space"] else "never"
            )
        case {"type": "Metaspace", "replacement": space} if space == SPACE:
            scheme = step.get(
                "prepend_scheme", "always" if step.get("add_prefix_space", True) else "never"
            )
            so_far = replace(so_far, space_prefix=_METASPACE[scheme])
        case {"type": "WhitespaceSplit"}:
            so_far = replace(so_far, squeezes_spaces=True)
        case {"type": "BertPreTokenizer"}:
            pass  # every WordPiece model does this
        case _:
            return None
    return so_far if pattern is None else replace(so_far, patterns=(*so_far.patterns, pattern))
