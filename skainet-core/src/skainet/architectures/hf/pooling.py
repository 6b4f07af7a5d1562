"""Translates the files that sentence-transformers keeps beside config.json to GGUF's keys."""

from dataclasses import replace
from typing import Any

from skainet.architectures.config import ConfigValue
from skainet.architectures.hf.keys import model_classes
from skainet.architectures.hf.layout import HFLayout
from skainet.architectures.hf.stages import (
    activation_name,
    read_stages,
    stage_keys,
    stage_tensor_names,
)
from skainet.architectures.pooling import POOLING_TYPES, RANK
from skainet.errors import UnsupportedModelError

_MODEL_FILE, _BODY_FILE = "config_sentence_transformers.json", "sentence_bert_config.json"
_TASKS = ("feature-extraction", "sequence-classification", "text-generation")


def is_retrieval_model(config: ConfigValue) -> bool:
    """Whether the files make an embedder or a reranker of a body that could also generate."""
    return bool(read_stages(config)) or _classifier_class(config) is not None


def with_pooled_head(layout: HFLayout, config: ConfigValue) -> HFLayout:
    """The layout with the tensors that follow pooling, and without a head for the next token."""
    names = {"cls.output": "score", **layout.tensor_names, **stage_tensor_names(config)}
    return replace(
        layout,
        tensor_names=names,
        optional_tensors=lambda config: layout.optional_tensors(config) - {"output.weight"},
    )


def pooling_keys(config: ConfigValue, context: int) -> dict[str, Any]:
    """The keys for all that surrounds an embedder's or a reranker's layers."""
    stages = read_stages(config)
    keys = stage_keys(stages) | _text_keys(config, context)
    names = {stage.kind for stage in stages}
    is_classifier = not names and _classifier_class(config) is not None
    kind = config[_MODEL_FILE]["model_type"].choice(
        ("SentenceTransformer", "CrossEncoder"), "SentenceTransformer"
    )
    if not (is_classifier or "LogitScore" in names or kind == "CrossEncoder"):
        return {"pooling_type": POOLING_TYPES["mean"], "pooling_normalize": False} | keys
    keys["score_activation"] = _score_activation(config)
    if "LogitScore" in names:
        return keys
    if "pooling_type" in keys:
        keys["classifier.pooling_type"] = keys["pooling_type"]
    else:
        keys["classifier.output_labels"] = _labels(config)
    return keys | {"pooling_type": RANK}


def _classifier_class(config: ConfigValue) -> str | None:
    names = model_classes(config)
    return next((name[:200] for name in names if name.endswith("ForSequenceClassification")), None)


def _labels(config: ConfigValue) -> list[str]:
    labels = config["id2label"].value
    count = len(labels) if isinstance(labels, dict) else config["num_labels"].count(2)
    if count != 1:
        raise UnsupportedModelError(
            f"{config.origin} describes a {_classifier_class(config) or 'classifier'} with {count} "
            "labels, which is not supported; a reranker gives one score."
        )
    return ["score"]


def _score_activation(config: ConfigValue) -> str:
    """The function that turns the logit into the score, from any of three places."""
    stated = config[_MODEL_FILE]["activation_fn"]
    stated = stated.otherwise(config["sentence_transformers"]["activation_fn"])
    return activation_name(
        stated.otherwise(config["sbert_ce_default_activation_function"]), "Sigmoid"
    )


def _text_keys(config: ConfigValue, context: int) -> dict[str, Any]:
    """The keys for what happens to a text before it is evaluated, and for shortened vectors."""
    model, body = config[_MODEL_FILE], config[_BODY_FILE]
    body["transformer_task"].choice(_TASKS, _TASKS[0])
    given = model["prompts"]
    if given.given and not isinstance(given.value, dict):
        given.reject("a table")
    prompts = given.value or {}
    message, processing = body["modality_config"]["message"], body["processing_kwargs"]
    keys = {
        "default_context_length": _length_limit(config, context),
        "prompt_names": list(prompts),
        "prompts": [text or "" for text in prompts.values()],
        "default_prompt_name": model["default_prompt_name"].value,
        "default_dimensions": model["truncate_dim"].count(0),
        "lowercase": body["do_lower_case"].flag(False),
        "message_format": message["format"].choice(("flat", "structured"), "flat")
        if message.given
        else None,
        "add_generation_prompt": processing["chat_template"]["add_generation_prompt"].flag(False),
    }
    return {key: value for key, value in keys.items() if value}


def _length_limit(config: ConfigValue, context: int) -> int:
    body = config[_BODY_FILE]
    stated = body["processing_kwargs"]["text"]["max_length"].otherwise(body["max_seq_length"])
    if stated.given:
        return stated.count()
    limit = config["tokenizer_config.json"]["model_max_length"]  # "none" is written as 1e30
    is_lower = isinstance(limit.value, int | float) and 0 < limit.value < context
    return limit.count() if is_lower else context
