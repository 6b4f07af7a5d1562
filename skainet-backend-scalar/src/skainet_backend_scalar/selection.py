"""The ops that choose: rows, experts, and the tokens that sampling will consider."""

import numpy as np

from skainet.backends import Call, Functions
from skainet.graph import ops
from skainet.tensors import Floats, Ints
from skainet_backend_scalar.softmax import log_sum_exp, softmax


def _largest(x: Floats, count: int) -> Ints:
    """The columns of each row's largest values, best first; the lower column wins a tie."""
    return np.argsort(-x, axis=1, kind="stable")[:, :count].astype(np.int32)


def select(op: ops.Select, call: Call, x: Floats) -> Floats:
    return x[call.step.selected[: call.rows.count]]


def pool(op: ops.Pool, call: Call, x: Floats) -> Floats:
    vectors = []
    for row, first in enumerate(call.input(op.index)[:, 0]):
        last, stop = call.rows.positions[row], call.step.selected[row] + 1
        positions = np.arange(min(first, last), last + 1)
        rows = x[stop - len(positions) : stop]
        by_method = {
            "cls": rows[0],
            "max": rows.max(axis=0),
            "mean": rows.mean(axis=0),
            "mean_sqrt_len": rows.sum(axis=0) / np.sqrt(len(rows)),
            "weighted_mean": np.average(rows, axis=0, weights=positions + 1),
            "last": rows[-1],
        }
        vectors.append(np.concatenate([by_method[method] for method in op.methods]))
    return np.array(vectors, np.float32)


def where(op: ops.Where, call: Call, a: Floats, b: Floats) -> Floats:
    return np.where(call.input(op.index), a, b)


def route(
    op: ops.Route, call: Call, scores: Floats, given: Floats | None = None
) -> tuple[Ints, Floats]:
    ids = _largest(scores, op.n_chosen)
    shares = np.take_along_axis(softmax(scores) if given is None else given, ids, axis=1)
    if op.normalize:
        shares /= shares.sum(axis=1, keepdims=True) + 1e-20  # given shares may all be 0
    return ids, shares


def expert_sum(op: ops.ExpertSum, call: Call, y: Floats, ids: Ints, shares: Floats) -> Floats:
    if op.scales:
        shares = shares * op.scales.decode()[ids]
    choices = y.reshape(*ids.shape, -1)  # (rows, chosen, width)
    return np.asarray((choices * shares[:, :, None]).sum(axis=1))


def candidates(op: ops.Candidates, call: Call, logits: Floats) -> tuple[Ints, Floats, Floats]:
    ids = _largest(logits, op.count)
    temperatures = call.step.temperatures[: len(logits), None]
    tempered = np.divide(logits, temperatures, out=logits.copy(), where=temperatures > 0)
    totals = np.hstack([log_sum_exp(logits), log_sum_exp(tempered)])
    return ids, np.take_along_axis(logits, ids, axis=1), totals


FUNCTIONS: Functions = {
    ops.Candidates: candidates,
    ops.ExpertSum: expert_sum,
    ops.Route: route,
    ops.Pool: pool,
    ops.Select: select,
    ops.Where: where,
}
