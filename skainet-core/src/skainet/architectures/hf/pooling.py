"""Translates the files that sentence-transformers keeps beside config.json to GGUF's keys."""

from typing import Any

from skainet.architectures.config import ConfigValue

_POOLING_MODES = {"mean_tokens": 1, "mean": 1, "cls_token": 2, "cls": 2, "lasttoken": 3}


def pooling_keys(config: ConfigValue, context: int) -> dict[str, Any]:
    """The keys for an embedder's length limit, pooling and normalisation."""
    length = config["sentence_bert_config.json"]["max_seq_length"]
    return {
        "default_context_length": length.count(context),
        "pooling_type": _pooling_type(config["1_Pooling/config.json"]),
        "pooling_normalize": "Normalize" in _stages(config["modules.json"]),
    }


def _stages(modules: ConfigValue) -> list[str]:
    """The stages of the model, by the names of their classes."""
    types = [entry["type"] for entry in modules.items()] if modules.given else []
    names = [ConfigValue(str(t.value).rpartition(".")[2], t.origin, t.key) for t in types]
    return [name.choice(("Transformer", "Pooling", "Normalize")) for name in names]


def _pooling_type(pooling: ConfigValue) -> int:
    """GGUF's number for the mode, which the file names or flags. The default is the mean."""
    mode = pooling["pooling_mode"]
    if pooling.given and not mode.given:
        keys = [key for key in pooling.value if key.startswith("pooling_mode_")]
        chosen = [key.removeprefix("pooling_mode_") for key in keys if pooling[key].flag(False)]
        mode = ConfigValue(" and ".join(chosen) or None, mode.origin, mode.key)
    return _POOLING_MODES[mode.choice(_POOLING_MODES, "mean")]
