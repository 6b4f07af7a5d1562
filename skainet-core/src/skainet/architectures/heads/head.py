"""A kind of prediction head: a forward pass, and how GGUF and transformers store it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from skainet.architectures.description import Clusters
from skainet.architectures.family import GGUFLayout
from skainet.architectures.hf import HFLayout
from skainet.architectures.network import Network
from skainet.graph import Value


@dataclass(frozen=True)
class HeadOutputs:
    """What a head's forward pass returns."""

    hidden: Value
    """What stands for the model's hidden state when the head predicts a further token."""
    logits: Value | None = None
    """None if the model's own output head makes them of `hidden`."""
    clusters: Clusters | None = None
    """If `logits` are only those of the clusters in `chosen`."""
    chosen: Value | None = None


@dataclass(frozen=True)
class Head:
    """A prediction head or an assistant. Its forward pass knows nothing of the model.

    It has two inputs: "token", the model's embedding of a token, and "hidden", the model's last
    hidden state at the token before. An attention layer without keys and values reads the
    model's last cache of the same kind.
    """

    name: str
    """GGUF's `general.architecture`. A head that may lie in its model's file has the model's."""
    family: str
    """The family of the models that it drafts for."""
    forward: Callable[[Network], HeadOutputs]
    hf: HFLayout
    gguf: GGUFLayout = field(default_factory=GGUFLayout)
