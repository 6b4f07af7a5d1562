"""A vision tower: a forward pass over patches, and how a picture becomes patches and tokens.

A forward pass knows only the names of GGUF's `mmproj` files, whatever the checkpoint's format.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from skainet.architectures.config import ConfigValue
from skainet.architectures.network import Network
from skainet.architectures.weights import Weights
from skainet.graph import Graph, Value
from skainet.tensors import Ints, PackedTensor

if TYPE_CHECKING:
    from PIL.Image import Image

Tensors = Mapping[str, PackedTensor]


@dataclass(frozen=True, eq=False)
class Tile:
    """A picture, or a part of one, that the tower sees whole. It gives a run of the prompt."""

    n_patches: int
    positions: Ints | None = None
    """For M-RoPE, (tokens, axes), counted from the run's start. Text goes on after the highest."""


@dataclass(frozen=True, kw_only=True)
class Vision:
    """What a tower's forward pass returns."""

    results: Mapping[str, Value]
    """A row for each token, by the decoder's input that takes it, such as "embeddings"."""
    max_patches: int
    """The most in one tile."""
    layout: Callable[[int, int], Sequence[str | Tile]]
    """What takes the marker's place for a picture of this width and height: text, and tiles."""
    preprocess: Callable[["Image"], Iterable[Mapping[str, ArrayLike]]]
    """For each of those tiles in turn, the tower's inputs by name, with a row for each patch."""
    marker: str
    """The token that the chat template writes for a picture."""
    row_token: str
    """The token that stands in the prompt for each row of a tile."""
    row_id: int | None = None
    """The id that the decoder's tables are read at for those rows, if not that token's."""
    is_bidirectional: bool = False
    """Whether a tile's rows see each other in the decoder, and so must share a step."""
    families: Sequence[str] = ()
    """The families of decoders that it is for, if it is not for any that has its width."""


class TowerNetwork(Network):
    """The builder of a tower. Its config has `mmproj` keys without "clip."."""

    def __init__(self, config: ConfigValue, weights: Weights, *, hf_order: bool = False) -> None:
        super().__init__(config, weights, hf_order=hf_order)
        self.patches_per_token = 1
        self._merged: dict[str, Value] = {}

    def merge_rows(self, x: Value, count: int) -> Value:
        """Put each `count` adjacent rows side by side. Every call must give the same count."""
        if self._merged and count != self.patches_per_token:
            raise ValueError("a tower merges all its rows alike")
        name = f"merged.{len(self._merged)}"
        self.patches_per_token, self._merged[name] = count, x
        return self.input(x.width * count, name)

    def finish_tower(self, results: Mapping[str, Value]) -> dict[str, Graph]:
        """The graph "vision", over patches, and if rows are merged, "projector", over tokens.

        Each input of the projector is the first graph's result of that name, reshaped.
        """
        whole = self.finish_all_rows(**results)
        if not self._merged:
            return {"vision": whole}
        merged = {name: whole.inputs[name] for name in self._merged}
        over_tokens = set(merged.values())
        for node in whole.nodes:
            if over_tokens.intersection(node.inputs):
                over_tokens.update(node.outputs)
        early = tuple(node for node in whole.nodes if node.outputs[0] not in over_tokens)
        late = tuple(node for node in whole.nodes if node.outputs[0] in over_tokens)
        inputs = {name: value for name, value in whole.inputs.items() if name not in merged}
        return {
            "vision": Graph(early, self._merged, inputs),
            "projector": Graph(late, results, merged),
        }


@dataclass(frozen=True, kw_only=True)
class TowerLayout:
    """How a checkpoint of transformers maps to the keys and tensor names of an `mmproj` file."""

    model_types: Sequence[str]
    """The values of the outer `model_type` in config.json."""
    translate: Callable[[ConfigValue, ConfigValue], dict[str, Any]]
    """From the whole of config.json and the image processor's settings, keys without "clip."."""
    tensor_names: Mapping[str, str]
    """How transformers' name ends for each of GGUF's, such as "v.post_ln", or "attn_q" in a layer.

    Names are with or without ".weight" and ".bias".
    """
    layer_prefix: str
    """What stands for "v.blk.{}.", such as "vision_model.encoder.layers.{}."."""
    adapt_tensor: Callable[[str, PackedTensor], PackedTensor] | None = None
    """Gives a small tensor, by its GGUF name, the values that it has in GGUF."""
    repack: Callable[[Tensors, Mapping[str, Any]], Tensors] | None = None
    """Replaces the file's tensors, before any is looked up. It is also given the keys."""


@dataclass(frozen=True)
class Tower:
    """A kind of vision tower. A module offers its towers in a list named `TOWERS`."""

    name: str
    """GGUF's `clip.projector_type`."""
    forward: Callable[[TowerNetwork], Vision]
    """Appends the forward pass to the network. It reads no tensor data."""
    hf: Sequence[TowerLayout] = ()
