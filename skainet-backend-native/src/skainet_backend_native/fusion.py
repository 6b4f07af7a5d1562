"""Finds the nodes that one matmul kernel can do together."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from skainet.backends import Run
from skainet.graph import Node, Value, ops
from skainet_backend_native import _native

_MATMULS = (ops.Matmul, ops.ExpertMatmul)


@dataclass(frozen=True)
class Projection:
    """out = function(matmul) + residual, or with a gate, function(gate) * matmul + residual.

    A `swiglu` of the gate and the matmul takes the place of that product.
    """

    matmul: Node
    nodes: tuple[Node, ...]
    gate: Node | None = None
    function: str = "identity"
    residual: Value | None = None
    swiglu: ops.ClampedSwiglu | None = None

    @property
    def out(self) -> Value:
        return self.nodes[-1].outputs[0]

    @property
    def matmuls(self) -> tuple[Node, ...]:
        return (self.gate, self.matmul) if self.gate else (self.matmul,)


@dataclass(frozen=True)
class Product:
    """Projections of the same operands, and the RMS norm that only they read, if there is one."""

    projections: tuple[Projection, ...]
    norm: Node | None

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.projections[0].matmul.inputs


class Fuser:
    """Walks a run in order. A fused node moves up to its matmul, so its operands must be ready."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._readers: dict[Value, list[Node]] = defaultdict(list)
        for node in run.nodes:
            for value in node.inputs:
                self._readers[value].append(node)
        self._pending = {value for node in run.nodes for value in node.outputs}

    def __iter__(self) -> Iterator[Node | Product]:
        for node in self._run.nodes:
            if node.outputs[0] not in self._pending:
                continue
            item = self._product_from(node) or node
            self._pending.difference_update(node.outputs)
            yield item

    def _product_from(self, node: Node) -> Product | None:
        norm = node if self._can_fold(node) else None
        first = self._readers[node.outputs[0]][0] if norm else node
        if not isinstance(first.op, _MATMULS):
            return None
        siblings = [
            reader
            for reader in self._readers[first.inputs[0]]
            if type(reader.op) is type(first.op) and reader.inputs == first.inputs
            if reader.outputs[0] in self._pending
        ][: _native.MAX_PROJECTIONS]
        pairs = (self._gated(gate, siblings) or self._clamped(gate, siblings) for gate in siblings)
        gated = [pair for pair in pairs if pair]
        in_pairs = {matmul for projection in gated for matmul in projection.matmuls}
        plain = [self._activated(matmul) for matmul in siblings if matmul not in in_pairs]
        projections = tuple(map(self._with_residual, gated + plain))
        for projection in projections:
            self._pending.difference_update(part.outputs[0] for part in projection.nodes)
        return Product(projections, norm)

    def _can_fold(self, node: Node) -> bool:
        """Whether this is a plain RMS norm of whole rows that only one kernel's matmuls read."""
        op, out = node.op, node.outputs[0]
        if not isinstance(op, ops.Norm) or op.center or op.bias or not op.weight:
            return False
        readers = self._readers[out]
        return (
            op.size == out.width
            and out not in self._run.exports
            and 0 < len(readers) <= _native.MAX_PROJECTIONS
            and all(isinstance(reader.op, ops.Matmul) for reader in readers)
        )

    def _sole_reader(self, node: Node, kind: type[ops.Op]) -> Node | None:
        out = node.outputs[0]
        readers = self._readers[out]
        is_private = len(readers) == 1 and out not in self._run.exports
        return readers[0] if is_private and isinstance(readers[0].op, kind) else None

    def _activated(self, matmul: Node) -> Projection:
        activation = self._sole_reader(matmul, ops.Activation)
        if activation and isinstance(activation.op, ops.Activation):
            return Projection(matmul, (matmul, activation), function=activation.op.function)
        return Projection(matmul, (matmul,))

    def _gated(self, gate: Node, siblings: list[Node]) -> Projection | None:
        activated = self._activated(gate)
        multiply = self._sole_reader(activated.nodes[-1], ops.Multiply)
        if multiply is None or len(activated.nodes) == 1:
            return None
        for up in siblings:
            is_as_wide = up.outputs[0].width == activated.out.width
            if is_as_wide and self._sole_reader(up, ops.Multiply) is multiply:
                return Projection(up, (*activated.nodes, up, multiply), gate, activated.function)
        return None

    def _clamped(self, gate: Node, siblings: list[Node]) -> Projection | None:
        node = self._sole_reader(gate, ops.ClampedSwiglu)
        if node and isinstance(node.op, ops.ClampedSwiglu):
            for up in siblings:
                if node.inputs == gate.outputs + up.outputs and self._sole_reader(up, ops.Op):
                    return Projection(up, (gate, up, node), gate, swiglu=node.op)
        return None

    def _with_residual(self, projection: Projection) -> Projection:
        add = self._sole_reader(projection.nodes[-1], ops.Add)
        if add is None:
            return projection
        (other,) = (value for value in add.inputs if value is not projection.out)
        if other in self._pending:
            return projection
        return replace(projection, nodes=(*projection.nodes, add), residual=other)
