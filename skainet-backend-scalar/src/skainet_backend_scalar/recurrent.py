"""The ops that carry a state along a sequence, one token at a time."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from skainet.backends import Call, Functions
from skainet.graph import MAX_ROLLBACK, StateCache, ops
from skainet.tensors import Floats


def _advance(
    cache: StateCache, call: Call, *inputs: Floats
) -> Iterator[tuple[int | None, Floats, list[Floats]]]:
    """For each position to run: its row, the state to update in place, and its part of `inputs`.

    A position that is replayed from the log has no row.
    """
    step, joined = call.step, np.hstack(inputs)
    cuts = np.cumsum([each.shape[1] for each in inputs[:-1]], dtype=int)
    for sequence, group in groupby(range(call.rows.count), call.rows.sequences.__getitem__):
        row_at = {int(call.rows.positions[row]): row for row in group}
        slot = call.cache[step.state_slots[sequence]]
        state, log = cache.state(slot), cache.log(slot)
        first, end = min(row_at) - step.n_replayed[sequence], max(row_at) + 1
        settled = end - step.n_tentative[sequence]
        if first == 0:
            state[:] = 0
        for position in range(first, end):
            row, entry = row_at.get(position), log[position % MAX_ROLLBACK]
            if position == settled:
                state = state.copy()
            if row is not None and position >= settled:
                entry[:] = joined[row]
            yield row, state, np.split(entry if row is None else joined[row], cuts)


def short_conv(op: ops.ShortConv, call: Call, x: Floats) -> Floats:
    weight = op.weight.decode()  # (width, taps)
    out = np.empty_like(x)
    for row, state, (newest,) in _advance(op.cache, call, x):
        latest = np.vstack([state, newest])  # (taps, width), oldest first
        state[:] = latest[1:]
        if row is not None:
            out[row] = (weight.T * latest).sum(axis=0)
    return out


def delta_rule(op: ops.DeltaRule, call: Call, queries: Floats, *inputs: Floats) -> Floats:
    n_heads, key_dim, value_dim = op.cache.shape
    n_key_heads = queries.shape[1] // key_dim
    heads = np.arange(n_heads)
    key_heads = heads // (n_heads // n_key_heads) if op.order == "grouped" else heads % n_key_heads
    q = queries.reshape(-1, n_key_heads, key_dim)[:, key_heads]

    out = np.empty((len(q), n_heads, value_dim), np.float32)
    for row, state, (k, v, g, beta) in _advance(op.cache, call, *inputs):
        k, v = k.reshape(n_key_heads, key_dim)[key_heads], v.reshape(n_heads, value_dim)
        state *= np.exp(g)[:, None, None]  # (heads, key_dim, value_dim)
        recalled = np.einsum("hk,hkv->hv", k, state)
        state += np.einsum("hk,hv->hkv", k, beta[:, None] * (v - recalled))
        if row is not None:
            out[row] = np.einsum("hk,hkv->hv", q[row], state)
    return out.reshape(-1, n_heads * value_dim)


def selective_scan(op: ops.SelectiveScan, call: Call, *inputs: Floats) -> Floats:
    *logged, c = inputs
    n_heads, state_size, head_dim = op.cache.shape
    n_groups = c.shape[1] // state_size
    groups = np.arange(n_heads) // (n_heads // n_groups)
    c = c.reshape(-1, n_groups, state_size)[:, groups]
    rates, skip = op.rates.decode(), op.skip.decode()

    out = np.empty((len(c), n_heads, head_dim), np.float32)
    for row, state, (x, dt, b) in _advance(op.cache, call, *logged):
        x, b = x.reshape(n_heads, head_dim), b.reshape(n_groups, state_size)[groups]
        state *= np.exp(dt * rates)[:, None, None]  # (heads, state_size, head_dim)
        state += np.einsum("hn,hd->hnd", b, dt[:, None] * x)
        if row is not None:
            out[row] = x * skip[:, None] + np.einsum("hn,hnd->hd", c[row], state)
    return out.reshape(-1, n_heads * head_dim)


FUNCTIONS: Functions = {
    ops.DeltaRule: delta_rule,
    ops.SelectiveScan: selective_scan,
    ops.ShortConv: short_conv,
}
