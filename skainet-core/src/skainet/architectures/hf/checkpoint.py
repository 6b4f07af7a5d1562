"""Reads a checkpoint of transformers: its config, and its tensors under GGUF's names."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from skainet.architectures.config import ConfigValue
from skainet.architectures.hf.keys import model_classes
from skainet.architectures.hf.layout import HFLayout
from skainet.architectures.hf.renaming import name_in
from skainet.architectures.weights import Experts, Recode, Weights, split_name
from skainet.errors import UnsupportedModelError
from skainet.formats.checkpoint import Checkpoint
from skainet.tensors import PackedTensor

USUAL_WRAPPERS = (
    "model",
    "language_model",
    "bert",
    "distilbert",
    "roberta",
    "mpnet",
    "nomic_bert",
)
_TEXT_CONFIGS = ("text_config", "llm_config", "language_config")
_OTHER_TASKS = re.compile(
    r"For(\w*(?<!Sequence)Classification|QuestionAnswering|Retrieval|\w*Reward\w*)$"
)
_OLD_SUFFIXES = {"gamma": "weight", "beta": "bias"}


def _inner_config(outer: ConfigValue) -> ConfigValue:
    """The text model's settings, which a multimodal checkpoint keeps in a table of their own."""
    return next((outer[key] for key in _TEXT_CONFIGS if outer[key].given), outer)


def with_settings(config: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """config.json with some of the text model's settings changed."""
    inner = {key: {**config[key], **settings} for key in _TEXT_CONFIGS if config.get(key)}
    return {**config, **settings, **inner}


def model_type(checkpoint: Checkpoint) -> str:
    """The type of the text model."""
    inner = _inner_config(ConfigValue(checkpoint.config, str(checkpoint.path)))
    name = inner["model_type"].value
    return name if inner.key and isinstance(name, str) else checkpoint.architecture


def text_config(checkpoint: Checkpoint, layout: HFLayout) -> ConfigValue:
    """config.json's settings for the text model, over the defaults that transformers gives.

    The small files beside it are entries too, under their relative paths, and so is the tower's
    "vision_config".
    """
    origin = str(checkpoint.path / "config.json")
    outer = ConfigValue(checkpoint.config, origin)
    if "modules.json" not in checkpoint.side_files:  # which makes an embedder of any body
        _refuse_other_tasks(outer)
    inner = _inner_config(outer)
    tied = inner["tie_word_embeddings"].otherwise(outer["tie_word_embeddings"])
    tie = {"tie_word_embeddings": tied.value} if tied.given else {}
    sides = checkpoint.side_files.items()
    files = {name: ConfigValue(content, str(checkpoint.path / name)) for name, content in sides}
    entries = {**layout.defaults, **inner.value, **tie, **files}
    return ConfigValue(entries | {"vision_config": outer["vision_config"]}, origin, inner.key)


def _refuse_other_tasks(config: ConfigValue) -> None:
    """Refuse a head that no family has, such as one that labels tokens."""
    for name in model_classes(config):
        if _OTHER_TASKS.search(name[:200]):
            raise UnsupportedModelError(
                f"{config.origin} describes a {name[:200]!r}, which is not supported; only "
                "models that generate text, give embeddings or rerank are."
            )


def _text_prefix(names: Collection[str], layout: HFLayout) -> str:
    """The modules around the text model, such as "model.text_model.".

    They are those of the token embeddings. A tower or a prediction head may have a table too, so
    the one beside most tensors counts.
    """
    table = layout.tensor_names.get("token_embd", "token_embd") + ".weight"
    found = (name.removesuffix(table) for name in names if f".{name}".endswith(f".{table}"))
    return max(found, key=lambda prefix: sum(n.startswith(prefix) for n in names), default="")


def _bare(file_name: str, wrappers: re.Pattern[str]) -> str:
    """A name without the modules that wrap the text model."""
    stem, dot, suffix = wrappers.sub("", file_name, count=1).rpartition(".")
    return stem + dot + _OLD_SUFFIXES.get(suffix, suffix)


def bare_name(layout: HFLayout, name: str) -> str:
    """Transformers' name for one of GGUF's, without the modules that wrap the text model."""
    layer, role = split_name(name)
    bare = name_in(layout.tensor_names, role)
    return bare if layer is None else layout.layer_prefix.format(layer) + bare


class HFWeights(Weights):
    """The tensors of a checkpoint that has transformers' names, asked for by GGUF's."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        recode: Recode | None,
        layout: HFLayout,
        config: ConfigValue,
        translation: Mapping[str, Any],
    ) -> None:
        if layout.repack:
            checkpoint = replace(checkpoint, tensors=layout.repack(checkpoint.tensors))
        super().__init__(checkpoint, recode)
        self._layout = layout
        prefix = _text_prefix(checkpoint.tensors, layout)
        modules = "|".join(map(re.escape, {*USUAL_WRAPPERS, *prefix.split(".")[:-1]}))
        wrappers = re.compile(rf"(({modules})\.)*")
        self._ignored = f"{wrappers.pattern}({layout.ignored_tensors})"
        if config.key and "output" in layout.tensor_names:  # a decoder inside a multimodal model
            self._ignored += rf"|(?!{re.escape(prefix)}|{wrappers.pattern}lm_head\.)"
        self._computed = {k: v for k, v in translation.items() if isinstance(v, PackedTensor)}
        self._roles = layout.optional_tensors(config) | set(self._computed)
        self._are_experts_stacked = not any(
            ".experts.0." in name and not re.match(self._ignored, name)
            for name in checkpoint.tensors
        )
        if self._are_experts_stacked:
            self._roles.add("ffn_gate_up_exps.weight")
        self._file_names = {_bare(name, wrappers): name for name in checkpoint.tensors}
        first_layer = layout.layer_prefix.format(0)
        inside = (name for bare, name in self._file_names.items() if bare.startswith(first_layer))
        self._prefix = next(inside, "").partition(first_layer)[0]

    def tensor(self, name: str, *shape: int) -> PackedTensor:
        if name in self._computed:
            tensor = self._computed[name]
        else:
            tensor = super().tensor(name, *shape)
            if adapt := self._layout.adapt_tensor:
                tensor = adapt(name, tensor)
        self.taken[name] = tensor
        return tensor

    def experts(self, name: str, count: int, rows: int, columns: int) -> Experts:
        """The matrix of each expert, from their stack or from a tensor for each."""
        if self._are_experts_stacked:
            return super().experts(name, count, rows, columns)
        pattern = bare_name(self._layout, name.replace("_exps", "_exp"))
        names = (self._wrapped(pattern.format(expert)) for expert in range(count))
        self.taken[name] = experts = tuple(self._take(each, (rows, columns)) for each in names)
        self.matrices.add(name)
        return tuple(self._recode(name, e.encoded(experts[0].encoding)) for e in experts)

    def _wrapped(self, bare: str) -> str:
        """The file's name, or for a missing tensor the one that it would have."""
        absent = bare if bare.startswith("lm_head.") else self._prefix + bare
        return self._file_names.get(bare, absent)

    def _file_name(self, name: str) -> str:
        return self._wrapped(bare_name(self._layout, name))
