"""Reads a checkpoint of transformers: its config, and its tensors under GGUF's names."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from skainet.architectures.config import ConfigValue
from skainet.architectures.hf.layout import HFLayout
from skainet.architectures.weights import Experts, Weights, quantized, split_name
from skainet.formats.checkpoint import Checkpoint
from skainet.tensors import Encoding, PackedTensor

_WRAPPERS = re.compile(r"((model|language_model|bert|distilbert|roberta)\.)*")
_OLD_SUFFIXES = {"gamma": "weight", "beta": "bias"}


def model_type(checkpoint: Checkpoint) -> str:
    """The type of the text model, which a multimodal checkpoint keeps in `text_config`."""
    inner = ConfigValue(checkpoint.config, str(checkpoint.path))["text_config"]["model_type"].value
    return inner if isinstance(inner, str) else checkpoint.architecture


def text_config(checkpoint: Checkpoint, layout: HFLayout) -> ConfigValue:
    """config.json's settings for the text model, over the defaults that transformers gives.

    The small files beside it are entries too, under their relative paths.
    """
    origin = str(checkpoint.path / "config.json")
    outer = ConfigValue(checkpoint.config, origin)
    inner = outer["text_config"].otherwise(outer)
    tied = inner["tie_word_embeddings"].otherwise(outer["tie_word_embeddings"])
    tie = {"tie_word_embeddings": tied.value} if tied.given else {}
    sides = checkpoint.side_files.items()
    files = {name: ConfigValue(content, str(checkpoint.path / name)) for name, content in sides}
    return ConfigValue({**layout.defaults, **inner.value, **tie, **files}, origin, inner.key)


def _bare(file_name: str) -> str:
    """A name without the modules that wrap the text model."""
    stem, dot, suffix = _WRAPPERS.sub("", file_name, count=1).rpartition(".")
    return stem + dot + _OLD_SUFFIXES.get(suffix, suffix)


class HFWeights(Weights):
    """The tensors of a checkpoint that has transformers' names, asked for by GGUF's."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        encoding: Encoding | None,
        layout: HFLayout,
        config: ConfigValue,
        translation: Mapping[str, Any],
    ) -> None:
        if layout.repack:
            checkpoint = replace(checkpoint, tensors=layout.repack(checkpoint.tensors))
        super().__init__(checkpoint, encoding)
        self._layout = layout
        self._ignored = _WRAPPERS.pattern + f"({layout.ignored_tensors})"
        self._computed = {k: v for k, v in translation.items() if isinstance(v, PackedTensor)}
        self._roles = layout.optional_tensors(config) | set(self._computed)
        self._are_experts_stacked = not any(".experts.0." in name for name in checkpoint.tensors)
        if self._are_experts_stacked:
            self._roles.add("ffn_gate_up_exps.weight")
        self._file_names = {_bare(name): name for name in checkpoint.tensors}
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
        """Some checkpoints have a tensor for each expert in place of their stack."""
        if self._are_experts_stacked:
            return super().experts(name, count, rows, columns)
        pattern = self._bare_name(name.replace("_exps", "_exp"))
        names = (self._wrapped(pattern.format(expert)) for expert in range(count))
        self.taken[name] = experts = tuple(self._take(each, (rows, columns)) for each in names)
        self.matrices.add(name)
        return tuple(quantized(e, self._encoding or experts[0].encoding) for e in experts)

    def _bare_name(self, name: str) -> str:
        layer, role = split_name(name)
        stem, dot, suffix = role.rpartition(".")
        names = self._layout.tensor_names
        bare = names.get(role) or names.get(stem, stem) + dot + suffix
        return bare if layer is None else self._layout.layer_prefix.format(layer) + bare

    def _wrapped(self, bare: str) -> str:
        """The file's name, or for a missing tensor the one that it would have."""
        absent = bare if bare.startswith("lm_head.") else self._prefix + bare
        return self._file_names.get(bare, absent)

    def _file_name(self, name: str) -> str:
        return self._wrapped(self._bare_name(name))
