"""Turns a run of nodes into native kernels."""

from collections.abc import Iterator

import numpy as np

from skainet.backends import Run
from skainet.graph import PAGE_TOKENS, Domain, Node, Value, ops
from skainet_backend_native import _native, single_ops
from skainet_backend_native.fusion import Fuser, Product
from skainet_backend_native.products import ProductLowering
from skainet_backend_native.runner import NativeKernel, Target, floats

_ATTENTION_SCRATCH_FLOATS = 1 << 14
"""For each thread, where attention parks its tiles' results when it splits a few long sequences.
This holds eight tasks' worth at the usual sizes; a longer cache takes more rounds."""


def can_lower(op: ops.Op) -> bool:
    """Whether the native kernels can run this op, with its encodings and sizes."""
    match op:
        case ops.Embed() | ops.Matmul() | ops.ExpertMatmul():
            return op.tensors[0].encoding.name in _native.Encoding.__members__
        case ops.Attention():
            return op.cache.head_dim <= _native.MAX_HEAD_DIM and PAGE_TOKENS == _native.PAGE_TOKENS
        case ops.ShortConv():
            return op.weight.shape[1] <= _native.MAX_TAPS
        case ops.DeltaRule() | ops.SelectiveScan():
            return op.cache.shape[1] <= _native.MAX_STATE_HEIGHT
    return isinstance(op, ops.Rope | ops.Candidates) or type(op) in single_ops.append.registry


def lower(run: Run, build: str) -> list[NativeKernel]:
    """The kernels that compute a run of nodes, fused where they can be."""
    products = ProductLowering(build, run.limits)
    angles: dict[tuple[ops.Rope, Domain], Value] = {}
    kernels: list[NativeKernel] = []
    for item in Fuser(run):
        if isinstance(item, Product):
            kernels += products.kernels(item)
        elif isinstance(item.op, ops.Rope):
            kernels += _rope(item, item.op, angles)
        elif isinstance(item.op, ops.Attention):
            kernels += _attention(item, item.op, run.threads)
        elif isinstance(item.op, ops.Candidates):
            kernels.append(_candidates(item))
        else:
            kernels.append(_single(item))
    return kernels


def _single(node: Node) -> NativeKernel:
    def append(to: Target) -> None:
        single_ops.append(node.op, to, *(to[value] for value in node.inputs + node.outputs))

    return NativeKernel(node.op.kind, (node,), node.inputs, node.outputs, node.domain, append)


def _candidates(node: Node) -> NativeKernel:
    (logits,) = node.inputs
    writes = (Value(3 * -(-logits.width // _native.LOGITS_PER_RUN), node.domain), *node.outputs)

    def append(to: Target) -> None:
        to.program.candidates(to.domain, to[logits], *(to[value] for value in writes))

    return NativeKernel(node.op.kind, (node,), node.inputs, writes, node.domain, append)


def _rope(
    node: Node, op: ops.Rope, known: dict[tuple[ops.Rope, Domain], Value]
) -> Iterator[NativeKernel]:
    """Lower a RoPE. Its angles are computed once in a step, for all layers that share the op."""
    (x,), (out,), is_first = node.inputs, node.outputs, (op, node.domain) not in known
    angles = known.setdefault((op, node.domain), Value(4 * op.frequencies.shape[0], node.domain))

    def append_angles(to: Target) -> None:
        frequencies, positions = floats(op.frequencies), to.input(op.index)
        axes = np.array(op.axes or [0] * len(frequencies), np.int32)
        to.program.rope_angles(
            to.domain, frequencies, positions, axes, op.stride, op.scale, to[angles]
        )

    def append(to: Target) -> None:
        to.program.rope(to.domain, to[x], to[angles], op.head_dim, op.stride, to[out])

    if is_first:
        yield NativeKernel("rope_angles", (), (), (angles,), node.domain, append_angles)
    yield NativeKernel(op.kind, (node,), (x, angles), (out,), node.domain, append)


def _attention(node: Node, op: ops.Attention, threads: int) -> Iterator[NativeKernel]:
    """Lower attention. Every row's keys and values are stored, even if its query is not wanted."""
    (q, *kv), (out,) = node.inputs, node.outputs
    scratch = Value(_ATTENTION_SCRATCH_FLOATS * max(threads, 8), "scratch")

    def cache(to: Target) -> tuple[single_ops.Array, int, bool, single_ops.Array, int]:
        spec = op.cache
        pages, tables = to.memory.caches[spec], to.memory.step.page_tables[spec.window]
        return pages.view(np.uint8), spec.head_dim, spec.is_quantized, tables, spec.window or 0

    def append_store(to: Target) -> None:
        to.program.store_kv(to.domain, to[kv[0]], to[kv[1]], *cache(to))

    def append(to: Target) -> None:
        scaling = op.scale, op.softcap or 0.0, op.growth, op.growth_period
        biases = floats(op.sinks), floats(op.position_bias)
        settings = op.reach or 0, to.input(op.index), *scaling, *biases
        to.program.attend(to.domain, to[q], *cache(to), *settings, to[scratch], to[out])

    if kv:
        yield NativeKernel("store_kv", (), tuple(kv), (), kv[0].domain, append_store)
    yield NativeKernel(op.kind, (node,), (q,), (out, scratch), node.domain, append)
