"""The ops that carry a state along a sequence, one token at a time."""

from collections.abc import Iterator

import numpy as np

from skainet.backends import Call, Functions
from skainet.graph import ops
from skainet.tensors import Floats


def _states(call: Call) -> Iterator[Floats]:
    """For each row in turn, a view of its sequence's state, which is zero at position 0."""
    for row in range(call.rows.count):
        state = call.cache[call.step.state_slots[call.rows.sequences[row]]]
        if call.rows.positions[row] == 0:
            state[:] = 0
        yield state


def short_conv(op: ops.ShortConv, call: Call, x: Floats) -> Floats:
    weight = op.weight.decode()  # (width, taps)
    out = np.empty_like(x)
    for row, state in enumerate(_states(call)):
        latest = np.vstack([state, x[row]])  # (taps, width), oldest first
        out[row] = (weight.T * latest).sum(axis=0)
        state[:] = latest[1:]
    return out


def delta_rule(
    op: ops.DeltaRule, call: Call, q: Floats, k: Floats, v: Floats, g: Floats, beta: Floats
) -> Floats:
    n_heads, key_dim, value_dim = op.cache.unit_shape
    n_key_heads = k.shape[1] // key_dim
    heads = np.arange(n_heads)
    key_heads = heads // (n_heads // n_key_heads) if op.order == "grouped" else heads % n_key_heads
    q, k = (x.reshape(-1, n_key_heads, key_dim)[:, key_heads] for x in (q, k))
    v = v.reshape(-1, n_heads, value_dim)

    out = np.empty_like(v)
    for row, state in enumerate(_states(call)):  # (heads, key_dim, value_dim)
        state *= np.exp(g[row])[:, None, None]
        recalled = np.einsum("hk,hkv->hv", k[row], state)
        state += np.einsum("hk,hv->hkv", k[row], beta[row][:, None] * (v[row] - recalled))
        out[row] = np.einsum("hk,hkv->hv", q[row], state)
    return out.reshape(-1, n_heads * value_dim)


def selective_scan(
    op: ops.SelectiveScan, call: Call, x: Floats, dt: Floats, b: Floats, c: Floats
) -> Floats:
    n_heads, state_size, head_dim = op.cache.unit_shape
    n_groups = b.shape[1] // state_size
    b, c = (v.reshape(-1, n_groups, state_size).repeat(n_heads // n_groups, axis=1) for v in (b, c))
    x = x.reshape(-1, n_heads, head_dim)
    decay = np.exp(dt * op.rates.decode())

    out = x * op.skip.decode()[:, None]
    for row, state in enumerate(_states(call)):  # (heads, state_size, head_dim)
        state *= decay[row][:, None, None]
        state += np.einsum("hn,hd->hnd", b[row], dt[row][:, None] * x[row])
        out[row] += np.einsum("hn,hnd->hd", c[row], state)
    return out.reshape(-1, n_heads * head_dim)


FUNCTIONS: Functions = {
    ops.DeltaRule: delta_rule,
    ops.SelectiveScan: selective_scan,
    ops.ShortConv: short_conv,
}
