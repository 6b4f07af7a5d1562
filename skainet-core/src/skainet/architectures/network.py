"""The graph builder that a forward pass receives, with the checkpoint that it builds from."""

from typing import Literal

from skainet.architectures.config import ConfigValue
from skainet.architectures.weights import Weights
from skainet.graph import Builder

RopePairing = Literal["neighbours", "halves"]


class Network(Builder):
    """A `Builder` with a checkpoint's config and weights, under GGUF's names in every format."""

    def __init__(
        self,
        config: ConfigValue,
        weights: Weights,
        *,
        hf_order: bool = False,
        rope_pairing: RopePairing = "halves",
        long_context: bool = False,
    ) -> None:
        super().__init__()
        self.config = config
        """GGUF's metadata, without the architecture's prefix."""
        self.weights = weights
        self.hf_order = hf_order
        """Whether the rows of matrices are in transformers' order, where GGUF has another."""
        self.rope_pairing: RopePairing = rope_pairing
        """Which columns of this checkpoint's queries and keys form RoPE's pairs."""
        self.long_context = long_context
        """Whether the graph is for sequences beyond the default context."""
