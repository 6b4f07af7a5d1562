"""Reads an adapter's tensors as changes to the model's, under transformers' names.

After "base_model.model." and a module's path, peft's names end in:

    lora_A.weight, lora_B.weight, lora_B.bias   the factors of a linear layer, and a bias
    lora_embedding_A, lora_embedding_B          those of a table, whose product is transposed
    lora_magnitude_vector                       DoRA's norms
    anything else                               a whole tensor, which replaces the model's

Adapters of a module's parameters, such as its stacks of experts, wrap one another, and each
wrapping puts "base_layer." before the names of those inside it.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from skainet.adapters.files import WEIGHTS, Adapter
from skainet.adapters.low_rank import Factors, LowRank
from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats.files import damaged
from skainet.tensors import PackedTensor

_FACTOR = re.compile(
    r"(?P<module>.+?)(?P<inner>(\.base_layer)*)\.lora_(?P<table>embedding_)?"
    r"(?P<part>A|B|magnitude_vector)(\.default)?(\.weight|(?P<bias>\.bias))?"
)
_WRAPPING = re.compile(r"\.(base_layer|modules_to_save(\.default)?)(?=\.)")
_STACKS = ("gate_up_proj", "up_proj", "down_proj")
"""The parameters of a module of experts, in the order in which peft wraps them."""

Parts = dict[str, PackedTensor]


@dataclass
class Changes:
    """Each by the name of the tensor that it changes."""

    values: dict[str, PackedTensor] = field(default_factory=dict)
    matrices: dict[str, LowRank] = field(default_factory=dict)
    stacks: dict[str, list[LowRank]] = field(default_factory=dict)
    """One for each expert."""


def read_changes(adapter: Adapter) -> Changes:
    """No tensor's data is read here."""
    changes = Changes()
    wrapped: dict[str, dict[int, Parts]] = defaultdict(lambda: defaultdict(dict))
    for key, tensor in adapter.tensors.items():
        name = key.removeprefix("base_model.model.")
        if not tensor.encoding.can_decode or not all(tensor.shape):
            raise damaged(adapter.folder / WEIGHTS, f"the tensor {key} holds no weights")
        if match := _FACTOR.fullmatch(name):
            part = "".join(filter(None, match.group("table", "part", "bias")))
            wrapped[match["module"]][len(match["inner"])][part] = tensor
        elif ".lora_" in name:
            raise UnsupportedModelError(f"{adapter.folder} holds {key}, which cannot be merged.")
        elif ".original_module." in name:
            changes.values.setdefault(name.replace(".original_module.", "."), tensor)
        else:
            changes.values[_WRAPPING.sub("", name)] = tensor
    for module, by_depth in wrapped.items():
        innermost_first = [by_depth[depth] for depth in sorted(by_depth, reverse=True)]
        targets = _targets(adapter, module, len(innermost_first))
        for target, parts in zip(targets, innermost_first, strict=True):
            _add(changes, adapter, target, parts)
    if not wrapped:
        raise ModelFileError(f"{adapter.folder / WEIGHTS} holds no LoRA tensors.")
    return changes


def _targets(adapter: Adapter, module: str, count: int) -> list[str]:
    """The module's parameters that are targeted, or else the module itself."""
    wanted = tuple(f".{name}" for name in adapter.settings.names("target_parameters"))
    parameters = (f"{module}.{name}" for name in ("weight", *_STACKS))
    targets = [name for name in parameters if f".{name}".endswith(wanted)] or [module]
    if len(targets) != count:
        raise UnsupportedModelError(
            f"{adapter.folder} has {count} adapters for {module}, which its target_parameters "
            "do not account for."
        )
    return targets


def _add(changes: Changes, adapter: Adapter, target: str, parts: Parts) -> None:
    """Check one LoRA's tensors against each other and the settings, and note what it changes."""
    settings, is_table = adapter.settings, "embedding_A" in parts
    rank, scale = settings.rank(target), np.float32(settings.scale(target))
    wanted = ["embedding_A", "embedding_B"] if is_table else ["A", "B"]
    wanted += ["magnitude_vector"] * settings.flag("use_dora")
    wanted += ["B.bias"] * (settings.flag("lora_bias") and not is_table)
    for part in sorted(parts.keys() ^ wanted):
        fault = "is not called for by its settings" if part in parts else "is missing"
        raise damaged(adapter.folder / WEIGHTS, f"the lora_{part} of {target} {fault}")
    a, b, *vectors = (parts[part] for part in wanted)
    is_stack = target.endswith(tuple(f"experts.{name}" for name in _STACKS))
    n_experts = max(1, a.shape[0] // rank) if is_stack else 1
    n_outputs, n_inputs, width = b.shape[0], a.shape[-1], rank * n_experts
    if (a.shape, b.shape) != ((width, n_inputs), (n_outputs, width)) or any(
        vector.shape != (n_outputs,) for vector in vectors
    ):
        shapes = " and ".join(str(parts[part].shape) for part in wanted)
        raise ModelFileError(
            f"The LoRA of {target} in {adapter.folder} has the shapes {shapes}, which are not "
            f"those of a matrix's factors of rank {rank}."
        )

    def read(expert: int = 0) -> Factors:
        interleaved = b.data.reshape(n_outputs, rank, n_experts, -1)[:, :, expert]
        left = b.encoding.decode(np.ascontiguousarray(interleaved).reshape(n_outputs, -1)) * scale
        right = a.rows(expert * rank, (expert + 1) * rank).decode()
        norms = parts["magnitude_vector"].decode() if "magnitude_vector" in parts else None
        return Factors(right.T, left.T, None, norms) if is_table else Factors(left, right, norms)

    shape = (n_inputs, n_outputs) if is_table else (n_outputs, n_inputs)
    if is_stack:
        changes.stacks[target] = [LowRank(shape, partial(read, i)) for i in range(n_experts)]
    else:
        changes.matrices[target.removesuffix(".weight") + ".weight"] = LowRank(shape, read)
    if bias := parts.get("B.bias"):
        changes.matrices[f"{target}.bias"] = LowRank(
            (n_outputs, 1), lambda: Factors(bias.decode()[:, None], np.full((1, 1), scale))
        )
