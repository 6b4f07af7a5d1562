"""What an architecture makes of a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from skainet.graph import Graph

N_CANDIDATES = 64


@dataclass(frozen=True)
class Pooling:
    """How an encoder's hidden states become one vector."""

    method: Literal["mean", "cls", "last"]
    normalize: bool


@dataclass(frozen=True)
class Description:
    """A model, checked against its file's header. No tensor data has been read."""

    family: str
    n_vocab: int
    trained_context: int
    """The longest sequence that the model was trained for. Only an encoder cannot exceed it."""
    default_context: int
    """The context to use when none is given and memory allows; usually `trained_context`."""
    graph: Callable[[int], Graph]
    """The graph for a context length.

    A decoder's results are "logits" and the outputs of `ops.Candidates` with `N_CANDIDATES`:
    "top_ids", "top_logits" and "totals". An encoder's is "hidden", for every row of the step.
    """
    pooling: Pooling | None = None
    """Set for encoders, which cannot generate."""
