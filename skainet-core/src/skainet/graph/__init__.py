"""A model as data: a list of ops over row-major buffers, and the caches that it keeps."""

from skainet.graph import ops
from skainet.graph.builder import Builder
from skainet.graph.caches import MAX_ROLLBACK, PAGE_TOKENS, CacheSpec, KVCache, StateCache
from skainet.graph.inputs import IndexInput
from skainet.graph.nodes import Domain, Graph, Node, Value
from skainet.graph.step import Limits, Rows, Step

__all__ = [
    "MAX_ROLLBACK",
    "PAGE_TOKENS",
    "Builder",
    "CacheSpec",
    "Domain",
    "Graph",
    "IndexInput",
    "KVCache",
    "Limits",
    "Node",
    "Rows",
    "StateCache",
    "Step",
    "Value",
    "ops",
]
