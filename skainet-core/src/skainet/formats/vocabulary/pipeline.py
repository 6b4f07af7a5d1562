"""The normalizer and pre-tokenizer of a tokenizer.json, as one `PreTokenizer`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from skainet.errors import UnsupportedModelError
from skainet.formats.files import quoted
from skainet.formats.vocabulary.description import SPACE
from skainet.formats.vocabulary.pretokenizers import GPT2_WORDS, PreTokenizer, SpacePrefix

Step = dict[str, Any]

_METASPACE: dict[str, SpacePrefix] = {"always": "missing", "first": "first", "never": "never"}


def steps(step: Step | None) -> Iterator[Step]:
    """The steps of one stage of the pipeline, with sequences flattened."""
    if step and step["type"] == "Sequence":
        for inner in (
            step.get("normalizers") or step.get("pretokenizers") or step.get("processors", ())
        ):
            yield from steps(inner)
    elif step:
        yield step


def read_pretokenizer(definition: dict[str, Any]) -> PreTokenizer:
    """Translate the normalizer and the pre-tokenizer. A step that we cannot match is refused."""
    result = PreTokenizer(ignore_merges=bool(definition["model"].get("ignore_merges")))
    for step in steps(definition.get("normalizer")):
        result = _with_normalizer(result, step)
    for step in steps(definition.get("pre_tokenizer")):
        result = _with_splitter(result, step)
    return result


def _with_normalizer(so_far: PreTokenizer, step: Step) -> PreTokenizer:
    match step:
        case {"type": "NFC" | "NFD" | "NFKC" | "NFKD"}:
            return replace(so_far, unicode_form=step["type"])
        case {"type": "Prepend", "prepend": prefix} if prefix == SPACE:
            return replace(so_far, space_prefix="always")
        case {"type": "Replace", "pattern": {"String": " "}, "content": space} if space == SPACE:
            return so_far  # all BPE over characters does this
        case {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}:
            lowercase, strip = step["lowercase"], step.get("strip_accents")
            return replace(
                so_far, lowercase=lowercase, strip_accents=lowercase if strip is None else strip
            )
    raise unsupported("normalizer", step)


def _with_splitter(so_far: PreTokenizer, step: Step) -> PreTokenizer:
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
            pattern = f"{SPACE}[^{SPACE}]*" if step.get("split", True) else None
            scheme = step.get(
                "prepend_scheme", "always" if step.get("add_prefix_space", True) else "never"
            )
            so_far = replace(so_far, space_prefix=_METASPACE[scheme])
        case {"type": "BertPreTokenizer"}:
            pass  # every WordPiece model does this
        case _:
            raise unsupported("pre-tokenizer", step)
    return so_far if pattern is None else replace(so_far, patterns=(*so_far.patterns, pattern))


def unsupported(stage: str, step: Step) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The {stage} {quoted(step.get('type'))} in tokenizer.json is not supported "
        "in the form that it has there."
    )
