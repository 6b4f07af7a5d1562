"""The stages that sentence-transformers lists in modules.json, as GGUF's keys and tensor names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from skainet.architectures.config import ConfigValue
from skainet.architectures.pooling import POOLING_TYPES
from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.graph import ops

_PACKAGE = "sentence_transformers."
_KINDS = ("Transformer", "Pooling", "Dense", "LayerNorm", "Normalize", "Dropout", "LogitScore")
_GGUF_STEMS = {"Dense": "dense", "LayerNorm": "norm", "Normalize": "normalize"}
_ACTIVATIONS = ("Identity", "Tanh", "Sigmoid", "ReLU", "GELU", "SiLU")
# Each mode's flag in older files, in the order of their vectors; its name now; and ours.
_MODES: Sequence[tuple[str, str, ops.PoolingMethod]] = (
    ("cls_token", "cls", "cls"),
    ("max_tokens", "max", "max"),
    ("mean_tokens", "mean", "mean"),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", "mean_sqrt_len"),
    ("weightedmean_tokens", "weightedmean", "weighted_mean"),
    ("lasttoken", "lasttoken", "last"),
)


@dataclass(frozen=True)
class Stage:
    """One module after the transformer."""

    kind: str
    name: str
    """Its name in GGUF, such as "dense_2"."""
    folder: str
    config: ConfigValue


def read_stages(config: ConfigValue) -> list[Stage]:
    """The stages that change the result. One that is unknown or out of its place is refused."""
    modules, stages = config["modules.json"], []
    if not modules.given:
        pooling = config["1_Pooling/config.json"]
        return [Stage("Pooling", "Pooling_1", "1_Pooling", pooling)] if pooling.given else []
    for index, entry in enumerate(modules.items()):
        path = str(entry["type"].value)
        kind = path.rpartition(".")[2] if path.startswith(_PACKAGE) else path
        replace(entry["type"], value=kind).choice(_KINDS)
        folder = str(entry["path"].value or f"{index}_{kind}")
        if kind != "Dropout" and (index, kind) != (0, "Transformer"):
            name = f"{_GGUF_STEMS.get(kind, kind)}_{index}"
            stages.append(Stage(kind, name, folder, config[f"{folder}/config.json"]))
    for place, stage in enumerate(stages):
        first = ("Pooling", "LogitScore") if len(stages) == 1 else ("Pooling",)
        if stage.kind not in (_GGUF_STEMS if place else first):
            raise UnsupportedModelError(
                f"{modules.origin} has a {stage.kind} stage in a place where it is not supported; "
                "one Pooling must come first."
            )
        if stage.kind in ("Pooling", "Dense", "LogitScore") and not stage.config.given:
            raise ModelFileError(f"{modules.origin} lists {stage.folder}, which lacks config.json.")
    return stages


def stage_keys(stages: Sequence[Stage]) -> dict[str, Any]:
    """GGUF's keys for these stages."""
    if not stages:
        return {}
    first, *later = stages
    if first.kind == "LogitScore":
        ids = first.config["true_token_id"], first.config["false_token_id"]
        return {"score_tokens": [each.count(0) for each in ids if each.given or each is ids[0]]}
    keys = _pooling_keys(first.config)
    for stage in later:
        stage.config["module_input_name"].choice(["sentence_embedding"], "sentence_embedding")
        if stage.kind == "Dense":
            keys |= _dense_keys(stage.name, stage.config)
    if ends_normalized := bool(later) and later[-1].kind == "Normalize":
        later.pop()
    keys["pooling_normalize"] = ends_normalized
    return keys | {"pooling_stages": [stage.name for stage in later]} if later else keys


def stage_tensor_names(config: ConfigValue) -> dict[str, str]:
    """The checkpoint's names for the stages' tensors, by GGUF's."""
    names = {}
    for stage in read_stages(config):
        names[stage.name] = f"{stage.folder}/{'linear' if stage.kind == 'Dense' else 'norm'}"
        names[f"{stage.name}_residual"] = f"{stage.folder}/residual"
    return names


def activation_name(stated: ConfigValue, default: str) -> str:
    """Our name for a class of torch, such as "torch.nn.modules.activation.Tanh"."""
    path = str(stated.value or default)
    name = path.rpartition(".")[2] if path.startswith("torch.") else path
    return replace(stated, value=name).choice(_ACTIVATIONS).lower()


def _pooling_keys(config: ConfigValue) -> dict[str, Any]:
    by_name, stated = {name: method for _, name, method in _MODES}, config["pooling_mode"]
    if stated.given:
        entries = stated.items() if isinstance(stated.value, list) else [stated]
        methods = [by_name[entry.choice(by_name)] for entry in entries]
    else:
        methods = [m for flag, _, m in _MODES if config[f"pooling_mode_{flag}"].flag(False)]
    first, *others = methods or ["mean"]
    keys: dict[str, Any] = {"pooling_type": POOLING_TYPES.get(first, POOLING_TYPES["mean"])}
    if others or first not in POOLING_TYPES:
        keys["pooling_methods"] = methods
    return keys | {"pooling_includes_prompt": config["include_prompt"].flag(True)}


def _dense_keys(name: str, config: ConfigValue) -> dict[str, Any]:
    output = config["module_output_name"]
    output.choice(("sentence_embedding", "scores"), "sentence_embedding")
    return {
        f"{name}_feat_in": config["in_features"].count(),
        f"{name}_feat_out": config["out_features"].count(),
        f"{name}_bias": config["bias"].flag(True),
        f"{name}_activation": activation_name(config["activation_function"], "Tanh"),
        f"{name}_residual": config["use_residual"].flag(False),
    }
