"""What an architecture makes of a checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from skainet.graph import Graph

N_CANDIDATES = 64

Task = Literal["generate", "embed"]


@dataclass(frozen=True)
class Pooling:
    """How an encoder's hidden states become one vector."""

    method: Literal["mean", "cls", "last"]
    normalize: bool


@dataclass(frozen=True)
class Description:
    """A model, checked against its file's header. No tensor data has been read."""

    family: str
    task: Task
    """What the model is for, which decides the calls that it answers."""
    n_vocab: int
    trained_context: int
    """The longest sequence that the model was trained for. Only an encoder cannot exceed it."""
    default_context: int
    """The context to use when none is given and memory allows; usually `trained_context`."""
    graphs: Mapping[str, Callable[[int], Graph]]
    """By name, what makes each graph for a context length. The first reads the user's tokens.

    A "decoder" has the results "logits" and those of `ops.Candidates` with `N_CANDIDATES`:
    "top_ids", "top_logits" and "totals". An "encoder" has "hidden", for every row of the step.
    """
    pooling: Pooling | None = None
    """For the task "embed"."""

    @property
    def is_encoder(self) -> bool:
        """Whether the model reads each text whole, in one step, and keeps nothing of it."""
        return "encoder" in self.graphs

    def graph(self, context: int) -> Graph:
        """The first of `graphs`, for a context length."""
        return next(iter(self.graphs.values()))(context)
