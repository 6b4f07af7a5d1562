"""`Description`: a loaded model's task, limits and graphs, whatever its family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from skainet.architectures.retrieval import RetrievalSettings
from skainet.graph import Builder, Graph, Value, ops
from skainet.tensors import Ints, PackedTensor

N_CANDIDATES = 64

Task = Literal["generate", "embed", "rerank"]


def decoder_results(builder: Builder, logits: Value) -> dict[str, Value]:
    """Append the op that picks the best logits, and name what a sampler reads."""
    ids, best, totals = builder.candidates(logits, N_CANDIDATES)
    return {"logits": logits, "top_ids": ids, "top_logits": best, "totals": totals}


@dataclass(frozen=True)
class Pooling:
    """How an encoder's hidden states become one vector."""

    method: ops.PoolingMethod
    normalize: bool
    more_methods: tuple[ops.PoolingMethod, ...] = ()
    """Other methods, whose vectors follow the first one's."""

    @property
    def picked_row(self) -> str | None:
        """The method, if it reads one row alone, so that the last layer can skip the others."""
        return self.method if self.method in ("cls", "last") and not self.more_methods else None


@dataclass(frozen=True)
class Clusters:
    """A vocabulary in groups of equal size, of which a clustered output head scores a few."""

    ordering: PackedTensor
    """(clusters, size): the tokens of each."""

    @cached_property
    def tokens(self) -> Ints:
        """`ordering` as ids. A damaged one gives wrong drafts, but none outside the vocabulary."""
        ids = np.nan_to_num(self.ordering.decode())
        return np.asarray(ids.clip(0, ids.size - 1), np.int32)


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
    "top_ids", "top_logits" and "totals". With a `pooling`, a graph has "vector" instead.
    A "head" drafts for the decoder, and shares its caches. Both then have the result "hidden",
    which the head takes as its input of that name.
    """
    pooling: Pooling | None = None
    """For an embedder, and for a reranker that does not answer with a token."""
    retrieval: RetrievalSettings | None = None
    """For the tasks "embed" and "rerank"."""
    clusters: Clusters | None = None
    """For a "head" whose logits are those of the tokens in its result "clusters", side by side."""

    @property
    def is_encoder(self) -> bool:
        """Whether the model reads each text whole, in one step, and keeps nothing of it."""
        return "encoder" in self.graphs

    def graph(self, context: int) -> Graph:
        """The first of `graphs`, for a context length."""
        return next(iter(self.graphs.values()))(context)
