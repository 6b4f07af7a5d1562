"""A model family: a forward pass, and data on how GGUF and transformers store its models.

A forward pass knows only GGUF's names. The same layouts serve loading and conversion.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from skainet.architectures.description import Pooling
from skainet.architectures.hf import HFLayout
from skainet.architectures.network import Network, RopePairing
from skainet.graph import Value
from skainet.tensors import PackedTensor


@dataclass(frozen=True)
class Outputs:
    """What a forward pass returns: a decoder gives `logits`, and an encoder its `pooling`.

    A decoder whose files make an embedder of it needs to do nothing else.
    """

    hidden: Value
    """The last hidden states, after the final norm."""
    logits: Value | None = None
    pooling: Pooling | None = None
    vector: Value | None = None
    """What `pooling` and the later stages make of `hidden`. Loading adds it."""

    def __post_init__(self) -> None:
        if (self.logits is None) == (self.pooling is None):
            raise ValueError("A forward pass must return either logits or a pooling.")


@dataclass(frozen=True, kw_only=True)
class GGUFLayout:
    """How a family is stored in GGUF. Keys are without the architecture's prefix."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What GGUF's readers assume of keys that a file leaves out."""
    implied_keys: Callable[[Mapping[str, Any]], dict[str, Any]] | None = None
    """The keys that a file's own imply, where another converter spells them otherwise."""
    ignored_keys: Sequence[str] = ()
    """Keys that a converter may write, but that the family's reference does not read."""
    tensors_as_keys: Sequence[str] = ()
    """Small tensors that conversion writes into the metadata, as other readers fail on them."""
    rope_pairing: RopePairing = "halves"
    """Which columns of Q and K form RoPE's pairs. transformers always pairs halves."""
    reorder: Callable[[Network, str, PackedTensor], PackedTensor] | None = None
    """For conversion: puts a tensor of transformers, given with its GGUF name, in GGUF's order."""
    unexportable: Callable[[Network], str | None] | None = None
    """For conversion: names what the model has that other readers of GGUF could not load."""
    architecture: Callable[[Network], str] | None = None
    """For conversion: names the model's architecture, where one model type has several."""


@dataclass(frozen=True)
class Family:
    """A model architecture. A module offers its families in a list named `FAMILIES`."""

    name: str
    """GGUF's `general.architecture`."""
    forward: Callable[[Network], Outputs]
    """Appends the forward pass to the network. It runs at load, and reads no tensor data."""
    hf: Sequence[HFLayout] = ()
    """One layout for each of transformers' models that this forward pass runs."""
    gguf: GGUFLayout = field(default_factory=GGUFLayout)
