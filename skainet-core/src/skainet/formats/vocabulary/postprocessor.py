"""Reads which markers a tokenizer.json's post-processor puts around texts, and between two."""

from skainet.errors import UnsupportedModelError
from skainet.formats.vocabulary.description import (
    Json,
    PairFormat,
)
from skainet.formats.vocabulary.pipeline import steps


def read_bos_and_eos(definition: Json) -> dict[str, int]:
    """The tokens that the post-processor puts before ("bos") and after ("eos") every text."""
    for step in steps(definition.get("post_processor")):
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            return {"bos": step["cls"][1], "eos": step["sep"][1]}
        if step["type"] == "TemplateProcessing":
            if any("SpecialToken" in item for item in step["single"][1:-1]):
                raise UnsupportedModelError(
                    "A tokenizer that puts several markers at one end of a text is not supported."
                )
            ends = {"bos": step["single"][0], "eos": step["single"][-1]}
            return {
                role: step["special_tokens"][item["SpecialToken"]["id"]]["ids"][0]
                for role, item in ends.items()
                if "SpecialToken" in item
            }
    return {}


def read_pair_format(definition: Json, tokenizer_config: Json) -> PairFormat:
    """How the post-processor joins two texts, and whether the model is given their types."""
    is_generic = tokenizer_config.get("tokenizer_class") == "TokenizersBackend"
    inputs = tokenizer_config.get("model_input_names", [] if is_generic else ["token_type_ids"])
    gives_types = "token_type_ids" in inputs
    for step in steps(definition.get("post_processor")):
        if step["type"] == "BertProcessing":
            return PairFormat((step["sep"][1],), gives_types)
        if step["type"] == "RobertaProcessing":
            return PairFormat((step["sep"][1],) * 2)
        items = step.get("pair") or []
        if len(texts := [i for i, item in enumerate(items) if "Sequence" in item]) == 2:
            names = (item["SpecialToken"]["id"] for item in items[texts[0] + 1 : texts[1]])
            ids = tuple(token for name in names for token in step["special_tokens"][name]["ids"])
            return PairFormat(ids, gives_types and items[texts[1]]["Sequence"]["type_id"] == 1)
    return PairFormat()
