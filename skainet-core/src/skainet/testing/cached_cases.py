"""Cases for the ops with a cache: attention, the short convolution and the recurrences."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from skainet.graph import Builder, Graph, KVCache, StateCache, Value, ops
from skainet.tensors import PackedTensor
from skainet.testing.case import Case, Indices
from skainet.testing.rowwise_cases import rope
from skainet.testing.weights import random_weight

_ACROSS_PAGES = (70, 1, 33, 32)
_LONG = (645, 3)
_AROUND_THE_LOG = (60, 1, 8)


def _layer(
    n_heads: int,
    n_kv_heads: int,
    head_dim: int,
    *,
    window: int | None = None,
    sharpness: float = 1.0,
    softcap: float | None = None,
    causal: bool = True,
) -> ops.Attention:
    cache = KVCache("kv", n_kv_heads, head_dim, window)
    return ops.Attention(cache, n_heads, sharpness * head_dim**-0.5, softcap, causal)


def _qkv(b: Builder, op: ops.Attention) -> list[Value]:
    heads = (op.n_heads, op.cache.n_kv_heads, op.cache.n_kv_heads)
    return [b.input(count * op.cache.head_dim) for count in heads]


def _attention(*layers: ops.Attention, narrowed: bool = False) -> Graph:
    b = Builder()
    results = {f"layer {i}": b.attention(op, *_qkv(b, op)) for i, op in enumerate(layers)}
    return b.finish(**results) if narrowed else b.finish_all_rows(**results)


def _shared_cache(op: ops.Attention, *, narrowed: bool) -> Graph:
    b = Builder()
    q, k, v = _qkv(b, op)
    writer = b.attention(op, q, k, v)
    results = {"writer": writer, "reader": b.attention(op, b.input(q.width))}
    return b.finish(**results) if narrowed else b.finish_all_rows(**results)


def _attention_after_rope(*, narrowed: bool) -> Graph:
    """One RoPE serves q and k, even when only k has a row for every token."""
    b = Builder()
    op, rotation = _layer(4, 2, 32), rope(32, 32, "halves")
    q, k, v = _qkv(b, op)
    q, k = (b.rope(b.rms_norm(x, random_weight("F32", (32,)), 1e-6), rotation) for x in (q, k))
    y = b.attention(op, q, k, v)
    return b.finish(y=y) if narrowed else b.finish_all_rows(y=y)


def _huge_values() -> Graph:
    """Some values are beyond F16, which must not spoil the rows that do not see them."""
    b = Builder()
    op = _layer(4, 2, 16)
    q, k, v = _qkv(b, op)
    return b.finish_all_rows(y=b.attention(op, q, k, b.affine(v, 2.0**15)))


def _attention_cases() -> Iterator[Case]:
    for shape in [(2, 2, 16), (9, 3, 24), (8, 2, 64), (7, 1, 80), (16, 1, 10), (4, 2, 128)]:
        yield Case("attention-{}-{}-{}".format(*shape), _attention(_layer(*shape)), _ACROSS_PAGES)
    for head_dim in (256, 512):
        yield Case(f"attention-2-1-{head_dim}", _attention(_layer(2, 1, head_dim)), (35, 2))
    for window in (1, 5, 32, 45):
        graph = _attention(_layer(4, 2, 24, window=window))
        yield Case(f"attention-window-{window}", graph, (115, 1, 34))
    yield Case("attention-long", _attention(_layer(2, 1, 16)), _LONG)
    graph = _attention(_layer(6, 2, 64), _layer(2, 1, 24, window=300), narrowed=True)
    yield Case("attention-long-two-pools", graph, (1100, *_LONG), wanted=9)
    yield Case("attention-sharp", _attention(_layer(4, 2, 16, sharpness=30)), _ACROSS_PAGES)
    graph = _attention(_layer(4, 2, 24, sharpness=4, softcap=3))
    yield Case("attention-softcap", graph, _ACROSS_PAGES)
    sinks = PackedTensor.from_array([-200, -1, 0, 2, 5, 200])
    graph = _attention(*(replace(_layer(6, 2, 24, window=w), sinks=sinks) for w in (None, 5)))
    yield Case("attention-sinks", graph, (290, 1, 33))
    graph = _attention(replace(_layer(4, 2, 16), growth=0.5, growth_period=9), narrowed=True)
    yield Case("attention-growing-scale", graph, _ACROSS_PAGES, wanted=40)
    yield Case("attention-huge-values", _huge_values())
    encoder = _layer(3, 3, 24, causal=False)
    yield Case("attention-bidirectional", _attention(encoder, encoder), _ACROSS_PAGES)
    graph = _attention(encoder, narrowed=True)
    yield Case("attention-bidirectional-wanted-rows", graph, _ACROSS_PAGES, wanted=40)
    span: Indices = {"last_visible": lambda p: np.where((p >= 5) & (p < 270), 269, p)}
    graph = _attention(_layer(4, 2, 16), _layer(2, 1, 24, window=40), narrowed=True)
    yield Case("attention-bidirectional-span", graph, (275, 3), wanted=272, indices=span)
    graph = _attention(*(replace(encoder, reach=reach) for reach in (1, 40)))
    yield Case("attention-reach", graph, (300, 1, 33))
    graph = _attention(replace(encoder, position_bias=random_weight("F32", (3, 41))))
    yield Case("attention-position-bias", graph, (270, 1, 19))
    for shape in [(2, 2, 10), (9, 3, 80), (8, 2, 64), (2, 1, 512)]:
        graph = _attention(_layer(*shape)).with_quantized_caches()
        yield Case("attention-q8-{}-{}-{}".format(*shape), graph, (70, 1, 33))
    graph = _attention(_layer(6, 2, 40), _layer(2, 1, 24, window=45), narrowed=True)
    yield Case("attention-q8-long", graph.with_quantized_caches(), _LONG, wanted=9)
    yield Case("attention-q8-huge-values", _huge_values().with_quantized_caches())
    for suffix, wanted in [("", 0), ("-wanted-rows", 3)]:
        graph = _shared_cache(_layer(4, 2, 24, window=40), narrowed=wanted > 0)
        yield Case(f"attention-shared-cache{suffix}", graph, _ACROSS_PAGES, wanted)
        # A last bit of a key can tip its rounding to F16.
        graph = _attention_after_rope(narrowed=wanted > 0)
        yield Case(f"attention-after-rope{suffix}", graph, _ACROSS_PAGES, wanted, tolerance=5e-3)


def _short_conv(width: int, taps: int) -> Graph:
    b = Builder()
    y = b.short_conv(b.input(width), random_weight("F32", (width, taps)))
    return b.finish_all_rows(y=b.activation(y, "silu"))


def _delta_rule(
    n_key_heads: int, shape: tuple[int, int, int], order: Literal["grouped", "tiled"]
) -> Graph:
    """As in a model, keys have unit length, the state decays, and beta is a share."""
    b = Builder()
    n_heads, key_dim, value_dim = shape
    q, k = b.input(n_key_heads * key_dim), b.input(n_key_heads * key_dim)
    k = b.affine(b.rms_norm(k, None, 1e-6, key_dim), key_dim**-0.5)
    g = b.affine(b.activation(b.input(n_heads), "softplus"), -0.1)
    beta = b.activation(b.input(n_heads), "sigmoid")
    op = ops.DeltaRule(StateCache("state", shape), order)
    return b.finish_all_rows(y=b.delta_rule(op, q, k, b.input(n_heads * value_dim), g, beta))


def _selective_scan(n_groups: int, n_heads: int, state_size: int, head_dim: int) -> Graph:
    """As in a model, steps are positive and the state decays, in each head at its own rate."""
    b = Builder()
    x, dt = b.input(n_heads * head_dim), b.activation(b.input(n_heads), "softplus")
    writes, reads = b.input(n_groups * state_size), b.input(n_groups * state_size)
    rates = PackedTensor.from_array(-np.geomspace(0.01, 4, n_heads))
    skip = random_weight("F32", (n_heads,))
    return b.finish_all_rows(y=b.selective_scan(x, dt, writes, reads, rates, skip, n_groups))


def cases() -> Iterator[Case]:
    yield from _attention_cases()
    for width, taps in [(1, 2), (37, 3), (530, 4)]:
        yield Case(f"short-conv-{width}x{taps}", _short_conv(width, taps), _AROUND_THE_LOG)
    yield Case("delta-rule-grouped", _delta_rule(2, (6, 24, 10), "grouped"), _AROUND_THE_LOG)
    yield Case("delta-rule-tiled", _delta_rule(2, (6, 7, 83), "tiled"))
    yield Case("delta-rule-128", _delta_rule(2, (2, 128, 128), "grouped"), (7, 3))
    for sizes in [(2, 6, 24, 10), (3, 3, 7, 83), (1, 2, 128, 64), (1, 2, 256, 80)]:
        name = "selective-scan-{}-{}-{}-{}".format(*sizes)
        yield Case(name, _selective_scan(*sizes), _AROUND_THE_LOG)
