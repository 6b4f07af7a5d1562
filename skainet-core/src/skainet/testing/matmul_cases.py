"""Cases for the ops that read packed matrices, alone and in the chains that may be fused."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from skainet.graph import Builder, Graph, Value, ops
from skainet.tensors import Encoding, PackedTensor, encodings
from skainet.testing.case import VOCABULARY, Case
from skainet.testing.weights import FLOAT_SCALE_BYTES, extreme_weight, faint_weight, random_weight

_EVERY_ROW_COUNT = (91,)  # in ragged steps, 1 + 2 + ... + 13
_CHAIN_ENCODINGS = ("F32", "BF16", "Q8_0", "Q4_K")
_WIDTH = 256


def _at_the_limits(rng: np.random.Generator, shape: tuple[int, int]) -> ArrayLike:
    """Rows whose codes are all 127, all -127, or either."""
    x = rng.choice([-1.0, 1.0], shape)
    x[0::3], x[1::3] = 1, -1
    return x


def _with_zero_blocks(rng: np.random.Generator, shape: tuple[int, int]) -> ArrayLike:
    x = rng.standard_normal(shape)
    x[0::4], x[1::4, :256], x[2::4, -32:] = 0, 0, 0
    return x


def _on_ties(rng: np.random.Generator, shape: tuple[int, int]) -> ArrayLike:
    """Every block's scale is 1, and its other values lie halfway between two codes."""
    x = rng.integers(-127, 127, shape) + 0.5
    x[:, ::32] = 127
    return x


def _product(weight: PackedTensor, *, biased: bool = False) -> Graph:
    b = Builder()
    bias = random_weight("F32", weight.shape[:1]) if biased else None
    return b.finish_all_rows(y=b.matmul(b.input(weight.shape[1]), weight, bias))


def _lookup(table: PackedTensor) -> Graph:
    b = Builder()
    return b.finish_all_rows(token=b.embed(table), position=b.embed_positions(table))


def _encoding_cases(encoding: Encoding) -> Iterator[Case]:
    name, block = encoding.name, encoding.block_size
    odd = {1: 203, 32: 352}.get(block, 3 * block)  # no whole number of vectors, or of 256 values
    for rows, columns, lengths in [
        (1, block, (28,)),
        (67, odd, _EVERY_ROW_COUNT),
        (19, odd + 4096, (10,)),
    ]:
        graph = _product(random_weight(name, (rows, columns)), biased=rows == 19)
        yield Case(f"matmul-{name}-{rows}x{columns}", graph, lengths)
    graph = _product(random_weight(name, (33, 512)))
    yield Case(f"matmul-{name}-zero-blocks", graph, (10,), draw=_with_zero_blocks)
    yield Case(f"matmul-{name}-ties", graph, (10,), draw=_on_ties)
    if name in FLOAT_SCALE_BYTES:
        graph = _product(extreme_weight(name, (37, 768)))
        yield Case(f"matmul-{name}-extreme", graph, (10,), draw=_at_the_limits)
        graph = _product(faint_weight(name, (33, 256)))
        yield Case(f"matmul-{name}-subnormal-scales", graph, (10,))
    yield Case(f"embed-{name}", _lookup(random_weight(name, (VOCABULARY, odd))))


def _linear(b: Builder, x: Value, encoding: str, rows: int, seed: int) -> Value:
    """A matmul that keeps the size of its input, with a bias for odd seeds."""
    weight = random_weight(encoding, (rows, x.width), seed, magnitude=_WIDTH**-0.5)
    return b.matmul(x, weight, random_weight("F32", (rows,), seed) if seed % 2 else None)


def _norm_into_matmuls(*names: str, keep_norm: bool = False) -> Graph:
    b = Builder()
    x = b.rms_norm(b.input(_WIDTH), random_weight("F32", (_WIDTH,)), 1e-5)
    results = {f"y{i}": _linear(b, x, name, 72 - 24 * i, i) for i, name in enumerate(names)}
    return b.finish_all_rows(**results, **({"norm": x} if keep_norm else {}))


def _gated(
    gate_encoding: str, encoding: str, function: ops.ActivationKind, *, keep_gate: bool = False
) -> Graph:
    b = Builder()
    x = b.input(_WIDTH)
    gate, up = _linear(b, x, gate_encoding, 83, 0), _linear(b, x, encoding, 83, 2)
    y = b.multiply(b.activation(gate, function), up)
    return b.finish_all_rows(y=y, **({"gate": gate} if keep_gate else {}))


def _residuals(encoding: str) -> Graph:
    b = Builder()
    x, residual = b.input(_WIDTH), b.input(45)
    right = b.add(residual, _linear(b, x, encoding, 45, 1))
    left = b.add(_linear(b, x, encoding, 45, 2), right)
    reused = _linear(b, x, encoding, 45, 3)
    activated = b.activation(_linear(b, x, encoding, 45, 5), "gelu_tanh")
    return b.finish_all_rows(left=left, doubled=b.add(reused, reused), activated=activated)


def _feed_forward(encoding: str) -> Graph:
    """A decoder's last block and its head, which run on the wanted rows alone."""
    b = Builder()
    x = b.input(_WIDTH)
    normed = b.rms_norm(x, random_weight("F32", (_WIDTH,)), 1e-5)
    gate = b.activation(_linear(b, normed, encoding, _WIDTH, 0), "silu")
    hidden = b.multiply(gate, _linear(b, normed, encoding, _WIDTH, 2))
    return b.finish(y=b.add(x, _linear(b, hidden, encoding, _WIDTH, 4)))


def _experts(encoding: str, *, input_per_choice: bool) -> Graph:
    b = Builder()
    ids, shares = b.route(b.input(7), 3)
    experts = tuple(random_weight(encoding, (35, _WIDTH), seed) for seed in range(7))
    y = b.expert_matmul(b.input(_WIDTH * (3 if input_per_choice else 1)), ids, experts)
    scales = random_weight("F32", (7,)) if input_per_choice else None
    return b.finish_all_rows(y=y, total=b.expert_sum(y, ids, shares, scales))


def _clamped_experts(encoding: str, *, keep_up: bool = False) -> Graph:
    """Experts with biases, whose gates and values often pass the limit."""
    b = Builder()
    x, (ids, _) = b.input(_WIDTH), b.route(b.input(5), 2)

    def project(seed: int) -> Value:
        experts = (random_weight(encoding, (35, _WIDTH), seed + i, _WIDTH**-0.5) for i in range(5))
        return b.expert_matmul(x, ids, tuple(experts), random_weight("F32", (5, 35), seed))

    gate, up = project(0), project(5)
    y = b.clamped_swiglu(gate, up, 1.702, 0.8)
    return b.finish_all_rows(y=y, **({"up": up} if keep_up else {}))


def _chain_cases() -> Iterator[Case]:
    for name in _CHAIN_ENCODINGS:
        yield Case(f"many-rows-{name}", _product(random_weight(name, (150, 256))), (300, 221))
        yield Case(f"norm-matmuls-{name}", _norm_into_matmuls(*[name] * 3), rounds_a_result=True)
        yield Case(f"gated-{name}", _gated(name, name, "silu"))
        yield Case(f"residuals-{name}", _residuals(name))
        graph = _feed_forward(name)
        yield Case(f"feed-forward-{name}", graph, (25, 1, 14), wanted=20, rounds_a_result=True)
        yield Case(f"experts-{name}", _experts(name, input_per_choice=False))
        yield Case(f"experts-{name}-input-per-choice", _experts(name, input_per_choice=True))
    graph = _norm_into_matmuls("Q5_0", "Q6_K", "F16", keep_norm=True)
    yield Case("norm-matmuls-mixed", graph, rounds_a_result=True)
    yield Case("clamped-experts", _clamped_experts("MXFP4"))
    yield Case("clamped-experts-with-their-values", _clamped_experts("F32", keep_up=True))
    yield Case("gated-mixed", _gated("Q4_K", "Q8_0", "silu"))
    yield Case("gated-with-its-gate", _gated("Q6_K", "Q6_K", "silu", keep_gate=True))
    for function in get_args(ops.ActivationKind):
        yield Case(f"gated-{function}", _gated("Q4_0", "Q4_0", function))


def cases() -> Iterator[Case]:
    for encoding in encodings():
        yield from _encoding_cases(encoding)
    yield from _chain_cases()
