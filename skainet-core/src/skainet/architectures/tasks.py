"""Decides whether a model generates, embeds or reranks, and finishes the graphs that pool."""

from skainet.architectures.description import Task
from skainet.architectures.family import Outputs
from skainet.architectures.network import Network
from skainet.architectures.pooling import is_pooled, is_reranker, pooled_vector, read_pooling
from skainet.errors import UnsupportedModelError
from skainet.graph import Graph, StateCache
from skainet.graph.inputs import SEGMENT_END
from skainet.graph.narrowing import narrow, pruned


def with_pooled_vector(net: Network, outputs: Outputs) -> Outputs:
    """Continue the forward pass of an encoder, or of a decoder whose files say to pool it."""
    pooling = outputs.pooling or (read_pooling(net, "last") if is_pooled(net) else None)
    if not pooling:
        return outputs
    vector = pooled_vector(net, outputs.hidden, pooling)
    return Outputs(outputs.hidden, pooling=pooling, vector=vector)


def task_of(net: Network, outputs: Outputs) -> Task:
    """Whether the model generates, embeds or reranks."""
    if outputs.pooling:
        return "rerank" if is_reranker(net) else "embed"
    return "rerank" if net.config["score_tokens"].given else "generate"


def pooled_graphs(net: Network, outputs: Outputs) -> dict[str, Graph]:
    """The one graph of a model that pools, by its name.

    If a causal model's last row is all that counts, it runs as a decoder: in chunks, and
    evaluating a shared beginning once.
    """
    assert outputs.pooling and outputs.vector
    graph = narrow(pruned(net.finish_all_rows(hidden=outputs.hidden, vector=outputs.vector)))
    if outputs.pooling.picked_row == "last" and SEGMENT_END not in graph.index_inputs:
        return {"decoder": graph}
    if any(isinstance(cache, StateCache) for cache in graph.caches):
        raise UnsupportedModelError(
            f"{net.config.origin} pools a recurrent model by {outputs.pooling.method!r}, which is "
            "not supported; only its last token can be."
        )
    return {"encoder": graph}
