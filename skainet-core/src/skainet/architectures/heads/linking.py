"""Joins a head to its model: the graph that drafts, and the model's own part in it.

A head's row at position p has the token at p and the hidden state at p - 1, which is zero at the
start. So a head's keys and values depend on a prefix alone, as the model's do. They lie in the
model's pages and are written by the model's graph, and whatever keeps, shares or rolls back those
pages needs to know nothing of heads.
"""

from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from skainet.architectures.description import decoder_results
from skainet.architectures.heads.head import Head, HeadOutputs
from skainet.architectures.hparams import vocab_size
from skainet.architectures.network import Network
from skainet.errors import ArgumentError
from skainet.graph import Builder, Graph, KVCache, Node, Value, ops
from skainet.graph.shortlist import shortlisted
from skainet.tensors import PackedTensor


@dataclass(frozen=True)
class BuiltHead:
    """A head whose forward pass has been run over its checkpoint."""

    name: str
    """What the user calls its file or folder."""
    kind: Head
    net: Network
    outputs: HeadOutputs

    def refuse(self, reason: str) -> NoReturn:
        """Raise the error that the head does not fit the model."""
        raise ArgumentError(
            f"The prediction head {self.name} does not fit the model, as {reason}; use the one "
            "that was published with it."
        )


def link(
    head: BuiltHead, family: str, net: Network, hidden: Value, logits: Value
) -> tuple[Value, Graph]:
    """Append to a model's `net` what fills the head's caches.

    Return the hidden state for the head to start from, and the head's graph.
    """
    _check_fit(head, family, net, hidden)
    model, own = net.finish_all_rows(), head.net.finish_all_rows()
    # The model's embedding of a token, or else the row that the caller gave.
    where = next(node for node in model.nodes if model.inputs["embeddings"] in node.inputs)
    graph = _drafting_graph(head, model, where.inputs[1], hidden, logits)

    # A second final norm, so that kernels still fuse the first, and the logits keep their bits.
    norm = next(node for node in model.nodes if hidden in node.outputs)
    hidden = net.apply(norm.op, *norm.inputs)
    for node in own.nodes:
        if isinstance(node.op, ops.Attention) and (kv := node.inputs[1:]):
            given = {own.inputs["token"]: where.outputs[0]}
            given[own.inputs["hidden"]] = _of_previous_row(net, hidden)
            _store(net, node.op, *net.replay(own, kv, given))
    return hidden, graph


def _check_fit(head: BuiltHead, family: str, net: Network, hidden: Value) -> None:
    """Refuse a head for another family, width or vocabulary."""
    if head.kind.family != family:
        head.refuse(f"it is for {head.kind.family}, not {family}")
    if (width := head.outputs.hidden.width) != hidden.width:
        head.refuse(f"it is for a width of {width}, not {hidden.width}")
    has_table = "token_embd.weight" in head.net.weights
    n_vocab = vocab_size(head.net) if has_table else head.net.config["vocab_size"].count(0)
    if n_vocab not in (0, vocab_size(net)):
        head.refuse(f"it is for {n_vocab} tokens, not {vocab_size(net)}")


def _drafting_graph(
    head: BuiltHead, model: Graph, embedded: Value, hidden: Value, logits: Value
) -> Graph:
    """The head between the model's embeddings and, unless it has its own, output head."""
    own, outputs, draft = head.net.finish_all_rows(), head.outputs, Builder()
    own = replace(own, nodes=tuple(_on_shared_cache(node, model, head) for node in own.nodes))
    given = {own.inputs["hidden"]: draft.input(hidden.width, "hidden")}
    (given[own.inputs["token"]],) = draft.replay(model, [embedded], {})
    named = {"hidden": outputs.hidden, "logits": outputs.logits, "clusters": outputs.chosen}
    wanted = {name: value for name, value in named.items() if value}
    results = dict(zip(wanted, draft.replay(own, [*wanted.values()], given), strict=True))
    if not outputs.logits:
        (results["logits"],) = draft.replay(model, [logits], {hidden: results["hidden"]})
    return shortlisted(draft.finish(**results | decoder_results(draft, results["logits"])))


def _on_shared_cache(node: Node, model: Graph, head: BuiltHead) -> Node:
    """Point an attention without keys and values at the model's last cache of its kind.

    Its row stands at the last cached position, but is for the next, whose window begins one later.
    """
    if not isinstance(op := node.op, ops.Attention) or node.inputs[1:]:
        return node
    caches = (cache for cache in reversed(model.caches) if isinstance(cache, KVCache))
    cache = next((cache for cache in caches if _kind(cache) == _kind(op.cache)), None)
    if cache is None:
        head.refuse(f"it reads a cache of {_kind(op.cache)}, which the model lacks")
    reach = cache.window and max(1, cache.window - 2)
    return replace(node, op=replace(op, cache=cache, reach=reach))


def _kind(cache: KVCache) -> str:
    """Describe a cache, for matching a head's with the model's and for messages."""
    attention = "sliding" if cache.window else "full"
    return f"{attention} attention with {cache.n_kv_heads} heads of {cache.head_dim}"


def _of_previous_row(net: Network, x: Value) -> Value:
    """Shift x one position later in its sequence. A convolution's state carries it across steps."""
    taps = np.tile([1, 0], (x.width, 1))
    return net.short_conv(x, PackedTensor.from_array(taps, "previous hidden state"))


def _store(net: Network, op: ops.Attention, k: Value, v: Value) -> None:
    """Write k and v to a cache, through the cheapest attention op, whose result is dropped."""
    net.attention(replace(op, n_heads=op.cache.n_kv_heads, reach=1), k, k, v)
