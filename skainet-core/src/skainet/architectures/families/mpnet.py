"""MPNet: BERT with a learnt bias on attention scores, by the distance from query to key."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.architectures import ConfigValue, HParams, Network
from skainet.architectures.families import bert
from skainet.architectures.family import Family, Outputs

N_BUCKETS = 32
MAX_DISTANCE = 128


def forward(net: Network) -> Outputs:
    n_heads = HParams(net).n_heads
    by_bucket = net.weights.tensor("attn_rel_b.weight", N_BUCKETS, n_heads)
    shape = (n_heads, 2 * MAX_DISTANCE + 1)
    return bert.forward(net, by_bucket.adapted("by distance", lambda b: b[buckets()].T, shape))


def buckets() -> NDArray[np.intp]:
    """The bucket of each distance from -MAX_DISTANCE to MAX_DISTANCE.

    Each direction has half of the buckets: half of those for one distance each, and the others
    for ranges that grow geometrically.
    """
    half, n_exact = N_BUCKETS // 2, N_BUCKETS // 4
    distances = np.arange(-MAX_DISTANCE, MAX_DISTANCE + 1)
    later_starts = np.ceil(np.geomspace(n_exact, MAX_DISTANCE, n_exact + 1)[1:-1].round(6))
    starts = np.concatenate([np.arange(1, n_exact + 1), later_starts])
    return starts.searchsorted(abs(distances), "right") + half * (distances > 0)


# How transformers stores it. GGUF's names are our own, as llama.cpp has no MPNet.


def translate(config: ConfigValue) -> dict[str, Any]:
    """RoBERTa's keys. Positions count on from the id 1, whatever the config says of padding."""
    keys = bert.roberta_keys(replace(config, value=config.value | {"pad_token_id": 1}))
    return keys | {"has_token_types": False}


HF = replace(
    bert.ROBERTA,
    model_types=["mpnet"],
    translate=translate,
    tensor_names={
        **bert.ROBERTA.tensor_names,
        "attn_rel_b": "encoder.relative_attention_bias",
        "attn_q": "attention.attn.q",
        "attn_k": "attention.attn.k",
        "attn_v": "attention.attn.v",
        "attn_output": "attention.attn.o",
        "attn_output_norm": "attention.LayerNorm",
    },
)
FAMILIES = [Family("mpnet", forward, [HF], bert.GGUF)]
