"""Gemma 4's assistant: a few narrow layers whose queries read the model's own KV caches."""

from dataclasses import replace
from typing import Any

import numpy as np

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks
from skainet.architectures.config import require_multiple
from skainet.architectures.description import Clusters
from skainet.architectures.families import gemma, gemma4
from skainet.architectures.heads.head import Head, HeadOutputs
from skainet.graph import Value
from skainet.tensors import PackedTensor

_CENTROIDS, _ORDERING = "masked_embd_centroids.weight", "masked_embd_ordering"
_USUAL_N_CHOSEN = 32


def forward(net: Network) -> HeadOutputs:
    net.weights.require("rope_freqs.weight")
    hp = DecoderHParams(net, gemma.ACTIVATION, gemma.WINDOW_PERIOD[gemma4.VERSION], for_head=True)
    model_width, local_rope = net.config["embedding_length_out"].count(), gemma.local_rope(net, hp)

    token, hidden = net.input(model_width, "token"), net.input(model_width, "hidden")
    x = blocks.linear_of_pair(net, token, hidden, "nextn.pre_projection", hp.width)
    for i in hp.layers:
        rope = local_rope if hp.is_sliding[i] else hp.rope
        op = hp.attention(i, head_dim=rope.head_dim, default_scale=1.0)
        attention = gemma4.AttentionLayer(op, rope, keys_are_values=False, shares_cache=True)
        x = gemma4.decoder_layer(net, x, hp, i, attention)
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)

    hidden = blocks.linear(net, x, "nextn.post_projection", model_width)
    name = "output.weight" if net.weights.has("output.weight") else "token_embd.weight"
    table = net.weights.matrix(name, hp.n_vocab, hp.width)
    if not net.weights.has(_CENTROIDS):
        return HeadOutputs(hidden, net.matmul(x, table))
    return HeadOutputs(hidden, *clustered_logits(net, x, table))


def clustered_logits(net: Network, x: Value, table: PackedTensor) -> tuple[Value, Clusters, Value]:
    """The logits of the tokens in the clusters with the best centroids, and those clusters.

    This is a mixture of experts, whose experts are the table's rows, copied in clusters' order.
    """
    count = net.weights.n_rows(_CENTROIDS, x.width)
    require_multiple(net.config.origin, table.n_rows, "tokens", count, "clusters")
    n_chosen = net.config["centroid_top_k"].count(min(_USUAL_N_CHOSEN, count), most=count)
    ordering = net.weights.integers(_ORDERING, table.n_rows)
    clusters = Clusters(ordering.reshaped(count, table.n_rows // count))
    ordered = replace(
        table,
        read=lambda: np.take(replace(table).data, clusters.tokens.ravel(), axis=0),
        adapter="in the order of clusters",
    )
    size = table.n_rows // count
    experts = tuple(ordered.rows(start, start + size) for start in range(0, table.n_rows, size))
    chosen, _ = net.route(net.matmul(x, net.weights.matrix(_CENTROIDS, count, x.width)), n_chosen)
    return net.expert_matmul(x, chosen, experts), clusters, chosen


# How transformers and GGUF store it.


def translate(config: ConfigValue) -> dict[str, Any]:
    keys = gemma4.translate(config)
    keys |= {
        "attention.shared_kv_layers": keys["block_count"],
        "nextn_predict_layers": keys["block_count"],
        "embedding_length_out": config["backbone_hidden_size"].count(1536),
        "embedding_length_per_layer_input": 0,
    }
    if config["use_ordered_embeddings"].flag(False):
        keys["centroid_top_k"] = config["centroid_intermediate_top_k"].count(_USUAL_N_CHOSEN)
    return keys


def optional_tensors(config: ConfigValue) -> set[str]:
    is_clustered = config["use_ordered_embeddings"].flag(False)
    return gemma4.HF.optional_tensors(config) | ({_CENTROIDS} if is_clustered else set())


HF = replace(
    gemma4.HF,
    model_types=["gemma4_assistant", "gemma4_unified_assistant"],
    translate=translate,
    tensor_names={
        **gemma4.HF.tensor_names,
        "nextn.pre_projection": "pre_projection",
        "nextn.post_projection": "post_projection",
        _CENTROIDS: "masked_embedding.centroids.weight",
        _ORDERING: "masked_embedding.token_ordering",
    },
    optional_tensors=optional_tensors,
)
# llama.cpp has names for the clusters' tensors, but cannot load a file that holds them.
GGUF = replace(gemma4.GGUF, tensors_as_keys=[_CENTROIDS, _ORDERING])
HEADS = [Head("gemma4-assistant", "gemma4", forward, HF, GGUF)]
