"""Version 2.0 of tokenizer.json, which `tokenizers` 1 writes, in the shape of version 1.0."""

from skainet.formats.vocabulary.description import Json
from skainet.formats.vocabulary.pipeline import steps, unsupported

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}


def as_version_1(definition: Json) -> Json:
    splitters = [
        *map(_metaspace, steps(definition.get("piece_normalizer"))),
        *map(_splitter, steps(definition.get("pre_tokenizer"))),
        *([_BYTE_LEVEL] if definition["model"].get("byte_level") else []),
    ]
    processors = list(map(_processor, steps(definition.get("post_processor"))))
    return definition | {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "post_processor": {"type": "Sequence", "processors": processors},
    }


def _metaspace(step: Json) -> Json:
    match step:
        case {"type": "Metaspace", "whitespace_match": "only_space", "prepend": scheme}:
            return step | {"prepend_scheme": scheme, "split": False}
    raise unsupported("piece normalizer", step)


def _splitter(step: Json) -> Json:
    match step:
        case {"pattern": {"Regex": {"pattern": pattern}}}:
            return {"behavior": "Isolated"} | step | {"pattern": {"Regex": pattern}}
    return step


def _processor(step: Json) -> Json:
    """Convert a post-processor. Version 2's templates hold ids, where version 1's hold names."""
    if step["type"] != "TemplateProcessing":
        return step
    markers = {str(place): item for place, item in enumerate(step["single"]) if "ids" in item}
    places = map(str, range(len(step["single"])))
    single = [{"SpecialToken": {"id": place}} if place in markers else {} for place in places]
    return step | {"single": single, "special_tokens": markers}
