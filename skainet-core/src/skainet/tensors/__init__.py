"""Weights as they lie in a file: encodings, and tensors packed in them."""

from skainet.tensors.encodings import F32, Encoding, encoding_named, encodings
from skainet.tensors.packed import Bytes, Floats, Ints, PackedTensor, Placeholder

__all__ = [
    "F32",
    "Bytes",
    "Encoding",
    "Floats",
    "Ints",
    "PackedTensor",
    "Placeholder",
    "encoding_named",
    "encodings",
]
