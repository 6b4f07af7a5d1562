"""Moves work onto the wanted rows wherever no cache depends on it.

In a plain decoder that is the head and most of the last layer. Where later layers share earlier
layers' caches, it is all of them.
"""

from dataclasses import replace

from skainet.graph import ops
from skainet.graph.nodes import Graph, Node, Value

_N_NARROWED_INPUTS: dict[type[ops.Op], int] = {ops.Attention: 1, ops.Pool: 0}
"""The ops whose later operands keep a row for every token."""


def _needed_for_every_token(graph: Graph) -> set[Value]:
    """The graph's inputs, and the values that a cache or a pooling depends on."""
    needed = set(graph.inputs.values())
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Attention):
            needed.update(node.inputs[1:])  # a query matters to its own row alone
        elif isinstance(node.op, ops.Pool):
            needed.update(node.inputs)
        elif node.cache:
            needed.update(node.outputs)
        if needed.intersection(node.outputs):
            needed.update(node.inputs, node.outputs)
    return needed


def pruned(graph: Graph) -> Graph:
    """The graph without the ops that no result depends on, such as an embedder's unused head."""
    used, nodes = set(graph.results.values()), []
    for node in reversed(graph.nodes):
        if node.cache or used.intersection(node.outputs):
            used.update(node.inputs)
            nodes.append(node)
    return replace(graph, nodes=tuple(reversed(nodes)))


def narrow(graph: Graph) -> Graph:
    """Rewrite the graph so that its results are computed for the wanted rows alone."""
    needed = _needed_for_every_token(graph)
    nodes: list[Node] = []
    narrowed: dict[Value, Value] = {}

    def wanted_rows(value: Value) -> Value:
        if value not in narrowed:
            narrowed[value] = replace(value, domain="outputs")
            if value in needed:
                nodes.append(Node(ops.Select(), (value,), (narrowed[value],)))
        return narrowed[value]

    for node in graph.nodes:
        if node.outputs[0] not in needed:
            n_narrowed = _N_NARROWED_INPUTS.get(type(node.op), len(node.inputs))
            inputs = (*map(wanted_rows, node.inputs[:n_narrowed]), *node.inputs[n_narrowed:])
            node = Node(node.op, inputs, tuple(map(wanted_rows, node.outputs)))
        nodes.append(node)
    results = {name: wanted_rows(value) for name, value in graph.results.items()}
    return Graph(tuple(nodes), results, graph.inputs)
