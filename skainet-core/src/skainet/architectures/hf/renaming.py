"""Gives one spelling to tensors that transformers reads under several."""

from collections.abc import Mapping
from functools import reduce

from skainet.tensors import PackedTensor


def renamed(
    tensors: Mapping[str, PackedTensor], parts: Mapping[str, str]
) -> dict[str, PackedTensor]:
    """For a `repack`: the tensors, with each of `parts` replaced wherever it is in a name."""
    return {
        reduce(lambda text, old: text.replace(old, parts[old]), parts, name): tensor
        for name, tensor in tensors.items()
    }
