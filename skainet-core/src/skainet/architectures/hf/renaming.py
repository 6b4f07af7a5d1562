"""Renames tensors: from GGUF's names to transformers', and among transformers' own spellings."""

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


def name_in(names: Mapping[str, str], role: str) -> str:
    """Look up a role in a layout's `tensor_names`, whose keys may lack ".weight" or ".bias"."""
    stem, dot, suffix = role.rpartition(".")
    return names.get(role) or names.get(stem, stem) + dot + suffix
