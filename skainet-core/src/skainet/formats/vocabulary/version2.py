"""Version 2.0 of tokenizer.json, which `tokenizers` 1 writes, in the shape of version 1.0."""

from skainet.errors import UnsupportedModelError
from skainet.formats.files import quoted
from skainet.formats.vocabulary.description import SPACE, Json
from skainet.formats.vocabulary.pipeline import steps

_BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": False,
    "use_regex": False,
}
_SPLIT_AT_SPACES = {
    "type": "Split",
    "pattern": {"String": SPACE},
    "behavior": "MergedWithNext",
    "invert": False,
}


def as_version_1(definition: Json) -> Json:
    """The same definition, in the form that the rest of this package reads."""
    splitters = list(map(_splitter, steps(definition.get("pre_tokenizer"))))
    if pieces := definition.get("piece_normalizer"):
        is_split = splitters == [_SPLIT_AT_SPACES]
        splitters = _metaspace(pieces, is_split) + ([] if is_split else splitters)
    if definition["model"].get("byte_level"):
        splitters.append(_BYTE_LEVEL)
    processors = list(map(_processor, steps(definition.get("post_processor"))))
    return definition | {
        "model": {key: value for key, value in definition["model"].items() if key != "byte_level"},
        "normalizer": {
            "type": "Sequence",
            "normalizers": list(map(_with_plain_pattern, steps(definition.get("normalizer")))),
        },
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "post_processor": {"type": "Sequence", "processors": processors},
    }


def _metaspace(step: Json, is_split: bool) -> list[Json]:
    match step:
        case {"type": "Metaspace", "whitespace_match": spaces, "prepend": scheme}:
            old = {key: step[key] for key in ("type", "replacement")}
            old |= {"prepend_scheme": scheme, "split": is_split}
            if spaces == "only_space":
                return [old]
            if spaces == "any_unicode":
                return [{"type": "WhitespaceSplit"}, old]
    raise UnsupportedModelError(
        f"The piece normalizer {quoted(step.get('type'))} in tokenizer.json is not supported "
        "in the form that it has there."
    )


def _splitter(step: Json) -> Json:
    defaults = {"behavior": "Isolated", "invert": False} if step["type"] == "Split" else {}
    return defaults | _with_plain_pattern(step)


def _with_plain_pattern(step: Json) -> Json:
    match step:
        case {"pattern": {"Regex": {"pattern": pattern}}}:
            return step | {"pattern": {"Regex": pattern}}
    return step


def _processor(step: Json) -> Json:
    """Convert a post-processor. Version 2's templates hold ids, where version 1's hold names."""
    if step["type"] != "TemplateProcessing":
        return step
    markers = {str(place): item for place, item in enumerate(step["single"]) if "ids" in item}
    places = map(str, range(len(step["single"])))
    single = [{"SpecialToken": {"id": place}} if place in markers else {} for place in places]
    return step | {"single": single, "special_tokens": markers}
