"""Finds a checkpoint's vision tower, runs its forward pass, and describes the result."""

import importlib
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from skainet.architectures import towers
from skainet.architectures.config import ConfigValue
from skainet.architectures.hf.renaming import name_in
from skainet.architectures.mixtures import recode_at_load
from skainet.architectures.vision.processor_config import processor_config
from skainet.architectures.vision.tower import Tower, TowerLayout, TowerNetwork, Vision
from skainet.architectures.weights import Recode, Weights
from skainet.errors import UnsupportedModelError
from skainet.formats import Checkpoint
from skainet.graph import Graph
from skainet.tensors import PackedTensor

_LAYER = re.compile(r"v\.blk\.([0-9]{1,9})\.(.+)")


@dataclass(frozen=True)
class TowerDescription:
    """A tower, checked against its file's header. No tensor data has been read."""

    graphs: Mapping[str, Graph]
    """As `TowerNetwork.finish_tower` gives them."""
    patches_per_token: int
    vision: Vision
    config: ConfigValue


class TowerWeights(Weights):
    """The tensors of an `mmproj` file. An optional one may be in some layers and not in others."""

    def __init__(self, checkpoint: Checkpoint, recode: Recode | None) -> None:
        super().__init__(checkpoint, recode)
        self._ignored = r"(?!v\.|mm\.(?!a\.))"  # the audio tower, or a text model in the same file
        self._roles = set()

    def has(self, name: str) -> bool:
        layer = _LAYER.fullmatch(name)
        return name in self or (layer[2] if layer else name) in self._roles


class _SwappedTowerWeights(TowerWeights):
    """The tensors of an older `mmproj` file, whose ffn_up and ffn_down have swapped names."""

    def _file_name(self, name: str) -> str:
        is_up = ".ffn_up." in name
        return name.replace("ffn_up", "ffn_down") if is_up else name.replace("ffn_down", "ffn_up")


def _gguf_weights(
    checkpoint: Checkpoint, recode: Recode | None, config: ConfigValue
) -> TowerWeights:
    down = checkpoint.tensors.get("v.blk.0.ffn_down.weight")
    is_swapped = down and down.shape[0] != down.shape[-1] == config["vision.embedding_length"].value
    return (_SwappedTowerWeights if is_swapped else TowerWeights)(checkpoint, recode)


class _HFTowerWeights(TowerWeights):
    """A tower in a checkpoint that has transformers' names, asked for by GGUF's."""

    def __init__(self, checkpoint: Checkpoint, recode: Recode | None, layout: TowerLayout) -> None:
        super().__init__(checkpoint, recode)
        self._layout = layout
        self._ignored = rf"(?!(.*\.)?{re.escape(layout.layer_prefix.partition('{}')[0])})"
        self._by_ending: dict[str, str] = {}
        for name in sorted(checkpoint.tensors, key=len, reverse=True):  # the shortest name wins
            parts = name.split(".")
            self._by_ending |= {".".join(parts[start:]): name for start in range(len(parts))}

    def tensor(self, name: str, *shape: int) -> PackedTensor:
        tensor = super().tensor(name, *shape)
        if adapt := self._layout.adapt_tensor:
            self.taken[name] = tensor = adapt(name, tensor)
        return tensor

    def _file_name(self, name: str) -> str:
        layer = _LAYER.fullmatch(name)
        ending = name_in(self._layout.tensor_names, layer[2] if layer else name)
        ending = self._layout.layer_prefix.format(layer[1]) + ending if layer else ending
        return self._by_ending.get(ending, ending)


@cache
def _towers() -> list[Tower]:
    names = (f"{towers.__name__}.{each.name}" for each in pkgutil.iter_modules(towers.__path__))
    return [tower for name in names for tower in importlib.import_module(name).TOWERS]


def _from_gguf(checkpoint: Checkpoint, recode: Recode | None) -> tuple[Tower, TowerNetwork]:
    names = (key for key in checkpoint.config if key.startswith("clip."))
    keys = {key.removeprefix("clip."): checkpoint.config[key] for key in names}
    config = ConfigValue(keys, str(checkpoint.path), "clip")
    known = {tower.name: tower for tower in _towers()}
    name = config["vision.projector_type"].otherwise(config["projector_type"]).choice(known)
    return known[name], TowerNetwork(config, _gguf_weights(checkpoint, recode, config))


def _from_hf(checkpoint: Checkpoint, recode: Recode | None) -> tuple[Tower, TowerNetwork]:
    known = {
        name: (tower, layout)
        for tower in _towers()
        for layout in tower.hf
        for name in layout.model_types
    }
    if checkpoint.architecture not in known:
        raise UnsupportedModelError(
            f"{checkpoint.name} has a vision tower of the type {checkpoint.architecture[:200]!r}, "
            f"which is not supported; these are: {', '.join(sorted(known))}."
        )
    tower, layout = known[checkpoint.architecture]
    outer = ConfigValue(checkpoint.config, str(checkpoint.path / "config.json"))
    keys = layout.translate(outer, processor_config(checkpoint))
    if layout.repack:
        checkpoint = replace(checkpoint, tensors=layout.repack(checkpoint.tensors, keys))
    weights = _HFTowerWeights(checkpoint, recode, layout)
    return tower, TowerNetwork(ConfigValue(keys, outer.origin), weights, hf_order=True)


def build_tower(
    checkpoint: Checkpoint, recode: Recode | None
) -> tuple[Tower, TowerNetwork, Vision]:
    """Run the forward pass of the tower in an `mmproj` file or a checkpoint of transformers."""
    tower, net = (_from_gguf if checkpoint.dialect == "gguf" else _from_hf)(checkpoint, recode)
    vision = tower.forward(net)
    net.weights.check_all_used(tower.name)
    return tower, net, vision


def describe_tower(
    checkpoint: Checkpoint, quantize: str | None = None, threads: int = 1
) -> TowerDescription:
    """The tower in a checkpoint, from its header alone."""
    _, net, vision = build_tower(checkpoint, recode_at_load(quantize, threads))
    graphs = net.finish_tower(vision.results)
    return TowerDescription(graphs, net.patches_per_token, vision, net.config)
