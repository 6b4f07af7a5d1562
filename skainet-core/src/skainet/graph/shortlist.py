"""A drafter's output head, cut down to the rows of the tokens that are likely to be needed."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skainet.graph import ops
from skainet.graph.nodes import Graph, Node, Value
from skainet.tensors import Ints, PackedTensor

SHORTLIST_ROWS = 8192


class Shortlist(PackedTensor):
    """A cache of some rows of an output head, which itself stays mapped.

    It starts with the lowest ids, which in a learnt vocabulary are the commonest tokens. A token
    that is admitted takes the place of the one that has been wanted least recently.
    """

    def __init__(self, head: PackedTensor, n_rows: int) -> None:
        shape = (n_rows, head.shape[1])
        super().__init__(
            head.name, shape, head.encoding, lambda: head.data[:n_rows].copy(), "shortlist"
        )
        self._head = head
        self._clock = 0

    @staticmethod
    def of(graph: Graph) -> "Shortlist | None":
        """The shortlist of a graph that `shortlisted` has given one."""
        return next((tensor for tensor in graph.tensors if isinstance(tensor, Shortlist)), None)

    @cached_property
    def tokens(self) -> Ints:
        """The token of each row."""
        return np.arange(self.n_rows, dtype=np.int32)

    @cached_property
    def _rows(self) -> Ints:
        """The row of each token, or -1."""
        return np.pad(self.tokens, (0, self._head.n_rows - self.n_rows), constant_values=-1)

    @cached_property
    def _last_wanted(self) -> NDArray[np.int64]:
        return -np.arange(self.n_rows, dtype=np.int64)

    def admit(self, tokens: Ints) -> None:
        """Give these tokens rows, as far as there is room. No step may be running."""
        tokens = tokens[tokens < self._head.n_rows]
        self._clock += 1
        rows = self._rows[tokens]
        self._last_wanted[rows[rows >= 0]] = self._clock
        missing = set(tokens[rows < 0].tolist())  # np.unique takes a step's time on its first call
        if len(new := np.array(sorted(missing)[: self.n_rows // 2], np.int32)):
            rows = self._last_wanted.argpartition(len(new))[: len(new)].astype(np.int32)
            self._last_wanted[rows] = self._clock
            self._place(new, rows)

    def reset(self) -> None:
        """Forget every token that was admitted. No step may be running."""
        first = np.arange(self.n_rows, dtype=np.int32)
        changed = first[self.tokens != first]
        self._last_wanted[:] = -first
        self._place(changed, changed)

    def _place(self, tokens: Ints, rows: Ints) -> None:
        self._rows[self.tokens[rows]] = -1
        self._rows[tokens], self.tokens[rows] = rows, tokens
        self.data[rows] = self._head.data[tokens]


def shortlisted(graph: Graph) -> Graph:
    """The graph with a `Shortlist` for its output head, so that "top_ids" index that list.

    A head that is small already, or that has a bias, is left as it is.
    """
    logits = graph.results["logits"]
    producers = {value: node for node in graph.nodes for value in node.outputs}
    chain = [producers[logits]]
    while isinstance(chain[-1].op, ops.Affine | ops.Activation):  # a scale or a soft cap
        chain.append(producers[chain[-1].inputs[0]])
    head = chain[-1].op
    is_plain = isinstance(head, ops.Matmul) and sum(len(node.op.tensors) for node in chain) == 1
    if not is_plain or logits.width <= SHORTLIST_ROWS:
        return graph
    shortened = ops.Matmul(Shortlist(head.tensors[0], SHORTLIST_ROWS))
    narrow = {node.outputs[0]: replace(node.outputs[0], width=SHORTLIST_ROWS) for node in chain}

    def renamed(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(narrow.get(value, value) for value in values)

    nodes = tuple(
        Node(shortened if node.op is head else node.op, renamed(node.inputs), renamed(node.outputs))
        for node in graph.nodes
    )
    return replace(graph, nodes=nodes, results={**graph.results, "logits": narrow[logits]})
