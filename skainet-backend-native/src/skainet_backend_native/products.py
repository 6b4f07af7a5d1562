"""Lowers fused matmuls: group the rows by expert, prepare the input, then multiply."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from skainet.graph import Limits, Node, Value, ops
from skainet.tensors import PackedTensor, Placeholder
from skainet_backend_native import _native
from skainet_backend_native.fusion import Product, Projection
from skainet_backend_native.runner import NativeKernel, Target, floats

if TYPE_CHECKING:
    from skainet_backend_native._native import GroupingSpec, ProjectionSpec, WeightSpec


@dataclass(frozen=True)
class _Grouping:
    scratch: Value
    n_chosen: int
    n_experts: int

    def spec(self, target: Target) -> "GroupingSpec":
        return target[self.scratch], self.n_chosen, self.n_experts


def _matrices(matmul: Node) -> tuple[PackedTensor, ...]:
    op = matmul.op
    return op.experts if isinstance(op, ops.ExpertMatmul) else op.tensors[:1]


def _encoding(matmul: Node) -> _native.Encoding:
    return _native.Encoding[_matrices(matmul)[0].encoding.name]


class ProductLowering:
    """Turns the matrix products of one run into kernels."""

    def __init__(self, build: str, limits: Limits) -> None:
        self._build = build
        self._limits = limits
        self._groupings: dict[Value, _Grouping] = {}

    def kernels(self, product: Product) -> Iterator[NativeKernel]:
        matmuls = [matmul for projection in product.projections for matmul in projection.matmuls]
        grouping = None
        if isinstance(matmuls[0].op, ops.ExpertMatmul):
            ids = product.operands[1]
            if ids not in self._groupings:
                yield self._group(ids, len(matmuls[0].op.experts))
            grouping = self._groupings[ids]
        columns = _matrices(matmuls[0])[0].shape[1]
        prepared: dict[_native.Layout, Value] = {}
        for layout in dict.fromkeys(map(self._layout, matmuls)):
            kernel = self._prepare(product, columns, grouping, layout, is_first=not prepared)
            prepared[layout] = kernel.writes[0]
            yield kernel
        yield self._multiply(product, columns, grouping, prepared)

    def _layout(self, matmul: Node) -> _native.Layout:
        return _native.layout_for(self._build, _encoding(matmul))

    def _group(self, ids: Value, n_experts: int) -> NativeKernel:
        size = _native.grouping_size(self._limits.rows_of(ids.domain) * ids.width, n_experts)
        grouping = _Grouping(Value(size, "scratch", "int32"), ids.width, n_experts)
        self._groupings[ids] = grouping

        def append(to: Target) -> None:
            to.program.group_by_expert(to.domain, to[ids], grouping.spec(to))

        return NativeKernel("group_by_expert", (), (ids,), (grouping.scratch,), ids.domain, append)

    def _prepare(
        self,
        product: Product,
        columns: int,
        grouping: _Grouping | None,
        layout: _native.Layout,
        *,
        is_first: bool,
    ) -> NativeKernel:
        norm = product.norm
        x = norm.inputs[0] if norm else product.operands[0]
        weight, eps = (None, 0.0)
        if norm and isinstance(norm.op, ops.Norm):
            weight, eps = norm.op.weight, norm.op.eps
        row_bytes = _native.prepared_row_bytes(self._build, layout, columns)
        out = Value(row_bytes * (grouping.n_chosen if grouping else 1), x.domain, "uint8")

        def append(to: Target) -> None:
            spec = grouping.spec(to) if grouping else None
            to.program.prepare(
                to.domain, to[x], columns, floats(weight), eps, spec, layout, to[out]
            )

        nodes = (norm,) if norm and is_first else ()
        reads = (x, grouping.scratch) if grouping else (x,)
        return NativeKernel(f"prepare_{layout.name}", nodes, reads, (out,), x.domain, append)

    def _multiply(
        self,
        product: Product,
        columns: int,
        grouping: _Grouping | None,
        prepared: dict[_native.Layout, Value],
    ) -> NativeKernel:
        def weight_spec(to: Target, matmul: Node) -> "WeightSpec":
            bias = matmul.op.bias if isinstance(matmul.op, ops.Matmul | ops.ExpertMatmul) else None
            matrices = [
                each.data for each in _matrices(matmul) if not isinstance(each, Placeholder)
            ]
            return matrices, _encoding(matmul), floats(bias), to[prepared[self._layout(matmul)]]

        def projection_spec(to: Target, projection: Projection) -> "ProjectionSpec":
            swiglu = projection.swiglu
            gain, limit = (swiglu.gain, swiglu.limit) if swiglu else (0.0, 0.0)
            return (
                weight_spec(to, projection.matmul),
                (weight_spec(to, projection.gate), gain, limit) if projection.gate else None,
                _native.Function[projection.function],
                to[projection.residual] if projection.residual else None,
                to[projection.out],
            )

        def append(to: Target) -> None:
            specs = [projection_spec(to, projection) for projection in product.projections]
            to.program.matmul(to.domain, columns, specs, grouping.spec(to) if grouping else None)

        nodes = tuple(node for projection in product.projections for node in projection.nodes)
        residuals = [item.residual for item in product.projections if item.residual]
        reads = (*prepared.values(), *residuals, *([grouping.scratch] if grouping else []))
        writes = tuple(projection.out for projection in product.projections)
        return NativeKernel(nodes[0].op.kind, nodes, reads, writes, nodes[0].domain, append)
