"""Finds where each of transformers' tensors lies in a base model, of either format."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from skainet.adapters.changes import Changes
from skainet.adapters.low_rank import LowRank, Pick
from skainet.architectures.conversion import in_gguf_order
from skainet.architectures.family import Family
from skainet.architectures.hf import HFLayout
from skainet.architectures.hf.checkpoint import USUAL_WRAPPERS, bare_name
from skainet.architectures.network import Network
from skainet.architectures.weights import split_name
from skainet.tensors import F32, Bytes, PackedTensor

# A module's path in memory, which peft records, has other wrappers than its name in a file.
_WRAPPERS = "|".join([*USUAL_WRAPPERS, "text_model", "vision_model", "_orig_mod", "module"])
_WRAPPER = re.compile(rf"(?<![^.])({_WRAPPERS})\.")
_HF_STACK = re.compile(r"(?P<module>.*experts)\.(?P<parts>gate_up|gate|up|down)_proj")
_GGUF_STACK = re.compile(r"ffn_(gate_up|gate|up|down)_exps\.weight")


def unwrapped(name: str) -> str:
    """One spelling for a name. transformers 5 renames Mixtral's experts as it loads them."""
    return _WRAPPER.sub("", name).replace(".block_sparse_moe.", ".mlp.")


@dataclass(frozen=True)
class Place:
    """One of the base model's tensors, or one expert's rows of it."""

    name: str
    rows: range | None = None


class Places:
    """Transformers' names here are unwrapped, and each expert's matrices have their own."""

    def __init__(
        self, family: Family, layout: HFLayout, net: Network, tensors: Mapping[str, PackedTensor]
    ) -> None:
        self._family, self._layout, self._net = family, layout, net
        self.tensors = dict(self._repacked(tensors) if net.hf_order else tensors)
        """The base model's, by its own names."""
        self.by_name: dict[str, Place] = {}
        for own in self.tensors if net.hf_order else net.weights.taken.keys() & self.tensors:
            name, shape = self._hf_name(own), self.tensors[own].shape
            self.by_name[name] = Place(own)
            for expert in range(shape[0] if len(shape) == 3 else 0):
                first = expert * shape[1]
                for part, rows in self._parts(name, expert, range(first, first + shape[1])):
                    self.by_name[part] = Place(own, rows)

    def table_name(self, role: str) -> str:
        """Transformers' name for "token_embd" or "output"."""
        return self._layout.tensor_names.get(role, role) + ".weight"

    def layer_of(self, name: str) -> tuple[int, str]:
        """A name's layer of the text model and the rest of it. Outside any, the layer is -1."""
        match = re.fullmatch(
            re.escape(self._layout.layer_prefix).replace(r"\{\}", r"(\d{1,9})") + "(.*)", name
        )
        return (int(match[1]), match[2]) if match else (-1, name)

    def values(self, changes: Changes) -> dict[str, PackedTensor]:
        """The adapter's whole tensors, cut and named as the base's are."""
        found = {}
        for name, tensor in self._repacked(changes.values).items():
            if len(tensor.shape) == 3 and _HF_STACK.fullmatch(name):
                for expert, first in enumerate(range(0, tensor.n_rows, tensor.shape[1])):
                    for part, rows in self._parts(name, expert, range(tensor.shape[1])):
                        found[part] = tensor.rows(first + rows.start, first + rows.stop)
            else:
                found[name] = tensor
        return {unwrapped(name): tensor for name, tensor in found.items()}

    def low_ranks(self, changes: Changes) -> dict[str, LowRank]:
        """The adapter's LoRAs, cut and named as the base's tensors are."""
        matrices, found = dict(changes.matrices), {}
        for name, experts in changes.stacks.items():
            for expert, change in enumerate(experts):
                every = range(change.shape[0])
                for part, rows in self._parts(name, expert, every, self._layout.gates_alternate):
                    matrices[part] = change.rows(
                        np.arange(rows.start, rows.stop, rows.step, dtype=np.int32)
                    )
        for name, change in matrices.items():
            numbers = PackedTensor.from_array(np.arange(change.shape[0])[:, None])
            for part, kept in self._repacked({name: numbers}).items():  # it renames, or cuts rows
                found[unwrapped(part)] = change.rows(kept.decode()[:, 0].astype(np.int32))
        return found

    def stored_value(self, place: Place, value: PackedTensor) -> PackedTensor:
        """A tensor of transformers with the values and the order that the base's format has."""
        if self._net.hf_order:
            return value
        adapt = self._layout.adapt_tensor
        return self._ordered(place, adapt(place.name, value) if adapt else value)

    def stored_low_rank(self, place: Place, change: LowRank) -> LowRank:
        """A LoRA with its rows and columns in the order that the base's format has."""
        probe = _numbered(change.shape, 0)
        if self._net.hf_order or (moved := self._ordered(place, probe)) is probe:
            return change

        def picks() -> tuple[Pick, Pick]:
            rows, columns = (self._ordered(place, _numbered(change.shape, axis)) for axis in (0, 1))
            return rows.decode()[:, 0].astype(np.int32), columns.decode()[0].astype(np.int32)

        return change.picked((moved.n_rows, moved.shape[-1]), picks)

    def _ordered(self, place: Place, tensor: PackedTensor) -> PackedTensor:
        return in_gguf_order(self._net, self._family.gguf, place.name, tensor)

    def _repacked(self, tensors: Mapping[str, PackedTensor]) -> Mapping[str, PackedTensor]:
        return self._layout.repack(tensors) if self._layout.repack else tensors

    def _hf_name(self, own: str) -> str:
        if self._net.hf_order:
            return unwrapped(own)
        layer, role = split_name(own)
        if stack := _GGUF_STACK.fullmatch(role):
            down = (
                "ffn_down_exp" if "ffn_down_exp" in self._layout.tensor_names else "ffn_down_exps"
            )
            module = bare_name(self._layout, f"blk.{layer}.{down}.weight").rpartition("experts")[0]
            return unwrapped(f"{module}experts.{stack[1]}_proj")
        return unwrapped(bare_name(self._layout, own))

    def _parts(
        self, name: str, expert: int, rows: range, alternate: bool = False
    ) -> Iterator[tuple[str, range]]:
        """If `name` is a stack's, the names and the rows of one expert's matrices in it."""
        if stack := _HF_STACK.fullmatch(name):
            parts = stack["parts"].split("_")
            size = len(rows) // len(parts)
            for i, part in enumerate(parts):
                own = self._layout.tensor_names.get(f"ffn_{part}_exp", f"{part}_proj")
                kept = rows[i :: len(parts)] if alternate else rows[i * size : (i + 1) * size]
                yield f"{stack['module']}.{expert}.{own.rpartition('.')[2]}.weight", kept


def _numbered(shape: tuple[int, int], axis: int) -> PackedTensor:
    """A matrix whose values are their row's number, or their column's."""

    def read() -> Bytes:
        numbers = np.indices(shape, np.float32, sparse=True)[axis]
        return np.broadcast_to(numbers, shape).copy().view(np.uint8)

    return PackedTensor("numbers", shape, F32, read)
