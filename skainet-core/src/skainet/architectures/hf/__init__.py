"""How transformers stores a model: the layout that a family states, and its usual parts."""

from skainet.architectures.hf.keys import (
    decoder_keys,
    expert_keys,
    head_dim,
    layers_of_type,
    model_keys,
    sigmoid_expert_keys,
    window_keys,
)
from skainet.architectures.hf.layout import (
    DECODER_NAMES,
    EXPERT_NAMES,
    HFLayout,
    add_one_to_norms,
    untied_head,
)
from skainet.architectures.hf.pooling import pooling_keys
from skainet.architectures.hf.renaming import renamed
from skainet.architectures.hf.rope import partial_rotary_dims, rope_keys, rope_parameters

__all__ = [
    "DECODER_NAMES",
    "EXPERT_NAMES",
    "HFLayout",
    "add_one_to_norms",
    "decoder_keys",
    "expert_keys",
    "head_dim",
    "layers_of_type",
    "model_keys",
    "partial_rotary_dims",
    "pooling_keys",
    "renamed",
    "rope_keys",
    "rope_parameters",
    "sigmoid_expert_keys",
    "untied_head",
    "window_keys",
]
