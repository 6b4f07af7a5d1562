"""Model families: from a checkpoint's config and tensors to a graph, or to a GGUF's contents.

A family's file imports from this package and from its modules `blocks`, `hf`, `hparams` and `rope`.
"""

from skainet.architectures import blocks, hf, hparams, rope
from skainet.architectures.config import ConfigValue
from skainet.architectures.conversion import to_gguf
from skainet.architectures.description import N_CANDIDATES, Description, Pooling
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.hparams import DecoderHParams, HParams
from skainet.architectures.loading import describe, open_supported
from skainet.architectures.network import Network

__all__ = [
    "N_CANDIDATES",
    "ConfigValue",
    "DecoderHParams",
    "Description",
    "Family",
    "GGUFLayout",
    "HFLayout",
    "HParams",
    "Network",
    "Outputs",
    "Pooling",
    "blocks",
    "describe",
    "hf",
    "hparams",
    "open_supported",
    "rope",
    "to_gguf",
]
