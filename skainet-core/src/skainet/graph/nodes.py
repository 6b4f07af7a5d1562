"""Values, the nodes that connect them, and the finished graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from skainet.graph.caches import CacheSpec
from skainet.graph.inputs import IndexInput
from skainet.graph.ops import Attention, Op
from skainet.tensors import PackedTensor

Domain = Literal["tokens", "outputs", "scratch"]
"""The rows of a value: one per token of the step, one per wanted result, or exactly one."""


@dataclass(frozen=True, eq=False)
class Value:
    """A row-major buffer that lives for part of a step. Graphs hold float32 and int32 values;
    a provider adds uint8 ones for its own layouts and scratch."""

    width: int
    domain: Domain = "tokens"
    dtype: Literal["float32", "int32", "uint8"] = "float32"


@dataclass(frozen=True, eq=False)
class Node:
    """An op applied to values."""

    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def domain(self) -> Domain:
        return self.outputs[0].domain

    @property
    def cache(self) -> CacheSpec | None:
        return getattr(self.op, "cache", None)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order in which they run, and the named values that outlive a step."""

    nodes: tuple[Node, ...]
    results: Mapping[str, Value]
    inputs: Mapping[str, Value] = field(default_factory=dict)
    """The float inputs, by name. The caller fills them before each step that reads them."""

    @property
    def index_inputs(self) -> tuple[IndexInput, ...]:
        """The integer inputs that the ops read."""
        return tuple(dict.fromkeys(index for node in self.nodes if (index := node.op.index)))

    @property
    def caches(self) -> tuple[CacheSpec, ...]:
        return tuple(dict.fromkeys(node.cache for node in self.nodes if node.cache))

    @property
    def tensors(self) -> tuple[PackedTensor, ...]:
        return tuple(dict.fromkeys(tensor for node in self.nodes for tensor in node.op.tensors))

    def with_quantized_caches(self) -> "Graph":
        """The graph with Q8_0 in the KV caches that outlive a step."""
        nodes = (
            replace(node, op=replace(node.op, cache=node.op.cache.quantized))
            if isinstance(node.op, Attention) and node.op.causal
            else node
            for node in self.nodes
        )
        return replace(self, nodes=tuple(nodes))
