"""The ops whose output row depends on the same input row alone. Operands are (rows, width)."""

import math
from collections.abc import Callable

import numpy as np

from skainet.backends import Call, Functions
from skainet.graph import ops
from skainet.tensors import Floats, PackedTensor

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _sigmoid(x: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-x)))


_ACTIVATIONS: dict[ops.ActivationKind, Callable[[Floats], Floats]] = {
    "silu": lambda x: x * _sigmoid(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu_erf": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "relu2": lambda x: np.maximum(x, 0) ** 2,
}


def _weighted(x: Floats, weight: PackedTensor | None, bias: PackedTensor | None) -> Floats:
    if weight:
        x = x * weight.decode()
    return x + bias.decode() if bias else x


def embed(op: ops.Embed, call: Call) -> Floats:
    return op.table.encoding.decode(op.table.data[call.input(op.index)[:, 0]])


def norm(op: ops.Norm, call: Call, x: Floats) -> Floats:
    runs = x.reshape(-1, op.size)
    if op.center:
        runs = runs - runs.mean(axis=1, keepdims=True)
    runs = runs / np.sqrt(np.mean(runs * runs, axis=1, keepdims=True) + op.eps)
    return _weighted(runs, op.weight, op.bias).reshape(x.shape)


def rope(op: ops.Rope, call: Call, x: Floats) -> Floats:
    frequencies = op.frequencies.decode()
    runs = np.arange(2 * len(frequencies)).reshape(-1, 2, op.stride)
    first, second = runs[:, 0].ravel(), runs[:, 1].ravel()
    positions = call.input(op.index)[:, op.axes or [0]].astype(np.float32)
    angles = (positions * frequencies)[:, None, :]  # (rows, 1, n)
    cos, sin = np.cos(angles) * op.scale, np.sin(angles) * op.scale

    heads = x.reshape(len(x), -1, op.head_dim)
    out = heads.copy()
    out[..., first] = heads[..., first] * cos - heads[..., second] * sin
    out[..., second] = heads[..., first] * sin + heads[..., second] * cos
    return out.reshape(x.shape)


def add(op: ops.Add, call: Call, a: Floats, b: Floats) -> Floats:
    return a + b


def multiply(op: ops.Multiply, call: Call, a: Floats, b: Floats) -> Floats:
    return a * b.repeat(a.shape[1] // b.shape[1], axis=1)


def affine(op: ops.Affine, call: Call, x: Floats) -> Floats:
    return _weighted(x * np.float32(op.factor), op.weight, op.bias)


def clamp(op: ops.Clamp, call: Call, x: Floats) -> Floats:
    return np.clip(x, op.low.decode(), op.high.decode())


def activation(op: ops.Activation, call: Call, x: Floats) -> Floats:
    return _ACTIVATIONS[op.function](x)


def clamped_swiglu(op: ops.ClampedSwiglu, call: Call, gate: Floats, up: Floats) -> Floats:
    gate, up = np.minimum(gate, op.limit), np.clip(up, -op.limit, op.limit)
    return gate * _sigmoid(op.gain * gate) * (up + 1)


def slice_columns(op: ops.Slice, call: Call, x: Floats) -> Floats:
    runs = x.reshape(len(x), -1, op.period)
    return runs[:, :, op.start : op.start + op.size].reshape(len(x), -1)


FUNCTIONS: Functions = {
    ops.Activation: activation,
    ops.Add: add,
    ops.Affine: affine,
    ops.Clamp: clamp,
    ops.ClampedSwiglu: clamped_swiglu,
    ops.Embed: embed,
    ops.Multiply: multiply,
    ops.Norm: norm,
    ops.Rope: rope,
    ops.Slice: slice_columns,
}
