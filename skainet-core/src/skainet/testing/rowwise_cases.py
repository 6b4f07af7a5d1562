"""Cases for the ops that need neither a matrix nor a cache."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from skainet.graph import Builder, Graph, ops
from skainet.tensors import PackedTensor
from skainet.testing.case import Case, Indices
from skainet.testing.weights import random_weight

_WIDTHS = (1, 7, 80, 577)


def _wide_ranging(rng: np.random.Generator, shape: tuple[int, int]) -> ArrayLike:
    """Far past where exp overflows float32, in both directions."""
    return rng.normal(scale=rng.choice([0, 1e-3, 10, 100, 300], shape))


def _rows_of_every_size(rng: np.random.Generator, shape: tuple[int, int]) -> ArrayLike:
    """Rows of zeros, rows that eps dominates, and rows far from zero."""
    sizes = np.resize([1, 0, 1e-3, 1e4], (shape[0], 1))
    return rng.normal(sizes * np.resize([0, 0, 30], (shape[0], 1)), sizes, shape)


def _tied(rng: np.random.Generator, shape: tuple[int, int]) -> ArrayLike:
    """A few distinct values; some rows are constant, and some rise from end to end."""
    x = rng.integers(-6, 6, shape) * 1.5
    x[1::5], x[2::5] = -3, np.linspace(-100, 100, shape[1])
    return x


def _masked(rng: np.random.Generator, shape: tuple[int, int]) -> ArrayLike:
    x = np.where(rng.random(shape) < 0.97, -np.inf, rng.standard_normal(shape))
    x[:, -1] = 0
    return x


def _damaged(rng: np.random.Generator, shape: tuple[int, int]) -> ArrayLike:
    x = rng.standard_normal(shape)
    x[0::5, 0], x[1::5, -1], x[2::5, shape[1] // 2] = np.nan, np.nan, np.inf
    return x


def _vector(width: int, seed: int = 0) -> PackedTensor:
    return random_weight("F32", (width,), seed)


def _arithmetic(width: int) -> Graph:
    b = Builder()
    x, y, column = b.input(width), b.input(width), b.input(1)
    low, high, infinite = (PackedTensor.from_array([bound]) for bound in (-0.5, 0.25, np.inf))
    return b.finish_all_rows(
        clamped=b.clamp(x, low, high),
        at_least=b.clamp(x, low, infinite),
        total=b.add(x, y),
        product=b.multiply(x, y),
        by_column=b.multiply(x, column),
        scaled=b.affine(x, 0.3),
        weighted=b.affine(x, weight=_vector(width)),
        shifted=b.affine(x, bias=_vector(width)),
        affine=b.affine(x, -2.0, _vector(width), _vector(width, 1)),
    )


def _gated_heads(head_dim: int) -> Graph:
    b = Builder()
    return b.finish_all_rows(y=b.multiply(b.input(5 * head_dim), b.input(5)))


def _norms(size: int) -> Graph:
    b = Builder()
    x, heads = b.input(size), b.input(3 * size)
    return b.finish_all_rows(
        rms=b.rms_norm(x, _vector(size), 1e-5),
        unweighted=b.rms_norm(x, None, 1e-6),
        per_head=b.rms_norm(heads, _vector(size), 1e-6),
        layer=b.layer_norm(x, _vector(size), _vector(size, 1), 1e-5),
    )


def _activation(function: ops.ActivationKind, width: int) -> Graph:
    b = Builder()
    x, y = b.input(width), b.input(width)
    gated = b.multiply(b.activation(y, function), x)
    return b.finish_all_rows(y=b.activation(x, function), gated=gated)


def rope(
    head_dim: int, rotary_dim: int, pairing: Literal["neighbours", "halves"], scale: float = 1.0
) -> ops.Rope:
    frequencies = PackedTensor.from_array(10000.0 ** -(np.arange(0, rotary_dim, 2) / rotary_dim))
    return ops.Rope(frequencies, head_dim, pairing, scale)


def _ropes(head_dim: int, rotary_dim: int) -> Graph:
    b = Builder()
    q, k = b.input(3 * head_dim), b.input(head_dim)
    halves = rope(head_dim, rotary_dim, "halves")
    neighbours = b.rope(q, rope(head_dim, rotary_dim, "neighbours", 1.2))
    return b.finish_all_rows(q=b.rope(q, halves), k=b.rope(k, halves), neighbours=neighbours)


def _rope_by_axes() -> Graph:
    b = Builder()
    op = replace(rope(16, 16, "halves"), axes=(0, 1, 2, 0, 1, 2, 0, 0))
    quarters = replace(rope(72, 72, "halves"), pairing="quarters", axes=(2,) * 18 + (1,) * 18)
    return b.finish(y=b.rope(b.input(32), op), quarters=b.rope(b.input(144), quarters))


def _given_embeddings() -> Graph:
    b = Builder()
    return b.finish_all_rows(
        y=b.with_given_embeddings(b.embed(random_weight("F32", (2, 37)), "token_type"))
    )


def _slices() -> Graph:
    b = Builder()
    x = b.input(120)
    return b.finish(all=x, middle=b.slice(x, 13, 70), runs=b.slice(x, 7, 17, 24))


def _pools(width: int) -> Graph:
    b = Builder()
    op = ops.Pool(ops.POOLING_METHODS)
    return b.finish(y=b.apply(op, b.input(width), width=width * len(op.methods)))


def _routes(n_experts: int, n_chosen: int) -> Graph:
    b = Builder()
    scores = b.input(n_experts)
    ids, shares = b.route(scores, n_chosen)
    _, plain = b.route(scores, n_chosen, normalize=False)
    given = b.activation(b.input(n_experts), "sigmoid")
    _, taken = b.route(scores, n_chosen, given=given)
    _, unscaled = b.route(scores, n_chosen, normalize=False, given=given)
    return b.finish_all_rows(ids=ids, shares=shares, plain=plain, taken=taken, unscaled=unscaled)


def _candidates(width: int, count: int) -> Graph:
    b = Builder()
    ids, logits, totals = b.candidates(b.input(width), count)
    return b.finish(ids=ids, logits=logits, totals=totals)


def _first_total(width: int) -> Graph:
    b = Builder()
    return b.finish(total=b.slice(b.candidates(b.input(width), 8)[2], 0, 1))


def cases() -> Iterator[Case]:
    for width in _WIDTHS:
        yield Case(f"arithmetic-{width}", _arithmetic(width))
        yield Case(f"norm-{width}", _norms(width), draw=_rows_of_every_size)
    for head_dim in (3, 24, 64):
        yield Case(f"multiply-heads-of-{head_dim}", _gated_heads(head_dim))
    for function in get_args(ops.ActivationKind):
        yield Case(f"{function}", _activation(function, 83))
        yield Case(f"{function}-wide-ranging", _activation(function, 21), draw=_wide_ranging)
    for head_dim, rotary_dim in [(16, 16), (24, 24), (80, 20), (256, 64), (512, 512)]:
        yield Case(f"rope-{rotary_dim}-of-{head_dim}", _ropes(head_dim, rotary_dim))
    yield Case("rope-far", _ropes(16, 16), (700,))
    on_a_grid: Indices = {"positions": lambda p: np.stack([p + 100, p // 4, p % 4], axis=1)}
    yield Case("rope-by-axes", _rope_by_axes(), wanted=7, indices=on_a_grid)
    mixed: Indices = {"has_embeddings": lambda p: p % 3, "token_types": lambda p: p % 2}
    yield Case("given-embeddings", _given_embeddings(), indices=mixed)
    yield Case("pool", _pools(83), wanted=1)
    after_a_prompt: Indices = {"pooled_from": lambda p: np.full_like(p, 5)}
    yield Case("pool-after-a-prompt", _pools(7), wanted=4, indices=after_a_prompt)
    yield Case("select-and-slice", _slices(), wanted=5)
    for n_experts, n_chosen in [(2, 2), (7, 1), (130, 8)]:
        yield Case(f"route-{n_chosen}-of-{n_experts}", _routes(n_experts, n_chosen))
    yield Case("route-ties", _routes(33, 4), draw=_tied)
    for width, count in [(5, 5), (257, 1), (1003, 64), (20011, 256)]:
        graph = _candidates(width, count)
        yield Case(f"candidates-{count}-of-{width}", graph, (4, 1, 3), wanted=3)
        yield Case(f"candidates-{count}-of-{width}-ties", graph, (4, 1, 3), wanted=3, draw=_tied)
    yield Case("candidates-masked", _candidates(1003, 64), wanted=3, draw=_masked)
    yield Case("candidates-not-finite", _first_total(1003), wanted=8, draw=_damaged)
