"""Model families: from a checkpoint's settings and tensors to a graph, or to a GGUF's contents."""

from skainet.architectures.conversion import to_gguf
from skainet.architectures.description import N_CANDIDATES, Description, Pooling
from skainet.architectures.loading import describe

__all__ = ["N_CANDIDATES", "Description", "Pooling", "describe", "to_gguf"]
