"""The ops that are one kernel each, with no scratch and nothing fused."""

from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.graph import ops
from skainet_backend_native import _native
from skainet_backend_native.runner import Target, floats

Array = NDArray[Any]


@singledispatch
def append(op: ops.Op, to: Target, *arrays: Array) -> None:
    """Append the op's kernel; the arrays are its inputs and then its outputs."""
    raise NotImplementedError(op.kind)


@append.register
def _embed(op: ops.Embed, to: Target, out: Array) -> None:
    encoding = _native.Encoding[op.table.encoding.name]
    to.program.embed(to.domain, op.table.data, encoding, to.input(op.index), out)


@append.register
def _norm(op: ops.Norm, to: Target, x: Array, out: Array) -> None:
    weight, bias = floats(op.weight), floats(op.bias)
    to.program.norm(to.domain, x, op.size, op.eps, weight, bias, op.center, out)


@append.register
def _add(op: ops.Add, to: Target, a: Array, b: Array, out: Array) -> None:
    to.program.elementwise(to.domain, a, out, plus=b)


@append.register
def _multiply(op: ops.Multiply, to: Target, a: Array, b: Array, out: Array) -> None:
    to.program.elementwise(to.domain, a, out, times=b)


@append.register
def _affine(op: ops.Affine, to: Target, x: Array, out: Array) -> None:
    weight, bias = floats(op.weight), floats(op.bias)
    to.program.elementwise(to.domain, x, out, factor=op.factor, weight=weight, bias=bias)


@append.register
def _clamp(op: ops.Clamp, to: Target, x: Array, out: Array) -> None:
    to.program.elementwise(to.domain, x, out, low=floats(op.low), high=floats(op.high))


@append.register
def _activation(op: ops.Activation, to: Target, x: Array, out: Array) -> None:
    to.program.elementwise(to.domain, x, out, function=_native.Function[op.function])


@append.register
def _clamped_swiglu(op: ops.ClampedSwiglu, to: Target, gate: Array, up: Array, out: Array) -> None:
    to.program.clamped_swiglu(to.domain, gate, up, op.gain, op.limit, out)


@append.register
def _slice(op: ops.Slice, to: Target, x: Array, out: Array) -> None:
    to.program.slice(to.domain, x, op.start, op.size, op.period, out)


@append.register
def _select(op: ops.Select, to: Target, x: Array, out: Array) -> None:
    to.program.select(x.view(np.float32), out.view(np.float32))  # ids move as their bits


@append.register
def _pool(op: ops.Pool, to: Target, x: Array, out: Array) -> None:
    methods = np.array([ops.POOLING_METHODS.index(name) for name in op.methods], np.int32)
    to.program.pool_rows(x, to.input(op.index), methods, out)


@append.register
def _where(op: ops.Where, to: Target, a: Array, b: Array, out: Array) -> None:
    to.program.where(to.domain, to.input(op.index), a, b, out)


@append.register
def _route(op: ops.Route, to: Target, scores: Array, *arrays: Array) -> None:
    *given, ids, shares = arrays
    to.program.route(to.domain, scores, given[0] if given else None, op.normalize, ids, shares)


@append.register
def _expert_sum(
    op: ops.ExpertSum, to: Target, y: Array, ids: Array, shares: Array, out: Array
) -> None:
    to.program.expert_sum(to.domain, y, ids, shares, floats(op.scales), out)


@append.register
def _short_conv(op: ops.ShortConv, to: Target, x: Array, out: Array) -> None:
    to.program.short_conv(to.domain, x, floats(op.weight), to.memory.caches[op.cache], out)


@append.register
def _delta_rule(op: ops.DeltaRule, to: Target, *arrays: Array) -> None:
    q, k, v, g, beta, out = arrays
    key_dim, is_tiled = op.cache.shape[1], op.order == "tiled"
    slots = to.memory.caches[op.cache]
    to.program.delta_rule(to.domain, q, k, v, g, beta, key_dim, is_tiled, slots, out)


@append.register
def _selective_scan(op: ops.SelectiveScan, to: Target, *arrays: Array) -> None:
    *inputs, out = arrays
    rates, skip, state_size = floats(op.rates), floats(op.skip), op.cache.shape[1]
    slots = to.memory.caches[op.cache]
    to.program.selective_scan(to.domain, *inputs, rates, skip, state_size, slots, out)
