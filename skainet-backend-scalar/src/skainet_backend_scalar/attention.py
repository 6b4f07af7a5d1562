"""Attention over a paged cache, one query at a time."""

import math

import numpy as np

from skainet.backends import Call, Functions
from skainet.graph import PAGE_TOKENS, ops
from skainet.tensors import Floats, Ints
from skainet_backend_scalar import kv_pages
from skainet_backend_scalar.softmax import softmax


def _locate(op: ops.Attention, call: Call, sequences: Ints, positions: Ints) -> tuple[Ints, Ints]:
    """The page and the slot of each position."""
    table = call.step.page_tables[op.cache.window]
    return table[sequences, positions // PAGE_TOKENS], positions % PAGE_TOKENS


def _store(op: ops.Attention, call: Call, k: Floats, v: Floats) -> None:
    """Write k and v to the cache. They have every row, even where q has only the wanted ones."""
    cache, tokens = op.cache, call.step.tokens
    pages, slots = _locate(op, call, tokens.sequences[: len(k)], tokens.positions[: len(k)])
    shape = (len(k), cache.n_kv_heads, cache.head_dim)
    kv_pages.write(cache, call.cache, pages, slots, k.reshape(shape), v.reshape(shape))


def _visible_positions(op: ops.Attention, call: Call, row: int) -> Ints:
    position, window = int(call.rows.positions[row]), op.cache.window
    first = max(0, position + 1 - window) if window else 0
    last = int(call.input(op.index)[row, 0])
    if op.reach:
        first, last = max(first, position - op.reach), min(last, position + op.reach)
    return np.arange(first, last + 1, dtype=np.int32)


def _attend(op: ops.Attention, call: Call, row: int, q: Floats) -> Floats:
    cache, position, seen = op.cache, call.rows.positions[row], _visible_positions(op, call, row)
    pages, slots = _locate(op, call, call.rows.sequences[row], seen)
    keys, values = kv_pages.read(cache, call.cache, pages, slots)  # (seen, kv head, dim)
    queries = q.reshape(cache.n_kv_heads, -1, cache.head_dim)  # (kv head, group, dim)

    scale = op.scale * (1 + op.growth * math.log1p(position // op.growth_period))
    scores = np.einsum("hgd,shd->hgs", queries, keys) * scale
    if op.position_bias:
        table = op.position_bias.decode()
        columns = seen - position + table.shape[1] // 2
        scores += table.take(columns, axis=1, mode="clip").reshape(scores.shape)
    if op.softcap:
        scores = op.softcap * np.tanh(scores / op.softcap)
    if op.sinks:
        scores = np.dstack([scores, op.sinks.decode().reshape(scores.shape[:2])])
    return np.ravel(np.einsum("hgs,shd->hgd", softmax(scores)[:, :, : len(values)], values))


def attention(op: ops.Attention, call: Call, q: Floats, *kv: Floats) -> Floats:
    if kv:
        _store(op, call, *kv)
    out = np.empty_like(q)
    for row, query in enumerate(q):
        out[row] = _attend(op, call, row, query)
    return out


FUNCTIONS: Functions = {ops.Attention: attention}
