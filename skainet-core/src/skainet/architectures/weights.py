"""Looks up a checkpoint's tensors by GGUF's names and checks their shapes, reading no data."""

import re
from collections.abc import Callable

from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats.checkpoint import Checkpoint
from skainet.tensors import F32, Bytes, PackedTensor

Experts = tuple[PackedTensor, ...]
Recode = Callable[[str, PackedTensor], PackedTensor]
"""Given a matrix and its GGUF name, what to use in its place. It reads no data."""

# The roles for which Ollama's converter has names of its own.
_OLLAMA_ROLES = {
    "token_embd_norm.weight": "output_norm.weight",
    "ssm_dt.bias": "ssm_dt",
    "ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale",
}


def split_name(name: str) -> tuple[int | None, str]:
    """The layer, if any, and the role of a GGUF name: "blk.3.ffn_up.bias" has 3, "ffn_up.bias"."""
    match = re.fullmatch(r"blk\.([0-9]{1,9})\.(.+)", name)
    return (int(match[1]), match[2]) if match else (None, name)


def is_same_shape(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether two shapes are equal, apart from axes of length 1."""
    return [size for size in a if size != 1] == [size for size in b if size != 1]


class Weights:
    """The tensors of a file that has GGUF's names. It remembers which ones the model took."""

    def __init__(self, checkpoint: Checkpoint, recode: Recode | None) -> None:
        self.taken: dict[str, PackedTensor | Experts] = {}
        """Every tensor that the model uses, by GGUF's name."""
        self.matrices: set[str] = set()
        """The names of those that `quantize=` applies to."""
        self._checkpoint = checkpoint
        self._recode: Recode = recode or (lambda name, matrix: matrix)
        # Vision, audio, their projector, and multi-token prediction.
        self._ignored = r"(v|model\.vision_tower|a|mm|mtp)\."
        self._unused = dict.fromkeys(checkpoint.tensors)
        self._roles = {split_name(name)[1] for name in checkpoint.tensors}

    def __contains__(self, name: str) -> bool:
        """Whether the file holds this very tensor. Unlike `has`, it lets layers differ."""
        return self._file_name(name) in self._checkpoint.tensors

    def has(self, name: str) -> bool:
        """Whether the model has an optional tensor. If one layer has it, every layer must."""
        return split_name(name)[1] in self._roles

    def require(self, *roles: str) -> None:
        """Make optional tensors required. A role is a name without its layer: "attn_q.bias"."""
        self._roles.update(roles)

    def n_rows(self, name: str, width: int) -> int:
        """The length of a table whose length no setting gives."""
        shape = self._find(self._file_name(name)).shape
        return 1 if shape == (width,) else shape[0]

    def length(self, name: str, axis: int) -> int:
        """The length of a tensor's axis that no setting gives, or 1 if it has no such axis."""
        return (*self._find(self._file_name(name)).shape[axis:], 1)[0]

    def tensor(self, name: str, *shape: int) -> PackedTensor:
        """A tensor that is never quantised: a vector, or a small matrix such as a router."""
        self.taken[name] = tensor = self._take(self._file_name(name), shape)
        return tensor

    def matrix(self, name: str, *shape: int) -> PackedTensor:
        """A tensor that `quantize=` applies to."""
        self.matrices.add(name)
        return self._recode(name, self.tensor(name, *shape))

    def integers(self, name: str, count: int) -> PackedTensor:
        """A list of token ids as F32, which holds them exactly, in whatever type the file has."""
        stored = self._find(self._file_name(name))
        if stored.encoding.name not in ("I32", "I64") or stored.shape != (count,):
            return self.tensor(name, count)

        def read() -> Bytes:
            ids = stored.data.view(f"<i{stored.encoding.block_bytes}")
            return ids.astype("<f4").view("u1")

        self.skip(name)
        self.taken[name] = tensor = PackedTensor(stored.name, (count,), F32, read, "integers")
        return tensor

    def experts(self, name: str, count: int, rows: int, columns: int) -> Experts:
        """The matrix of each expert, as views of their stack."""
        stack = self.matrix(name, count, rows, columns)
        return tuple(stack.rows(start, start + rows) for start in range(0, count * rows, rows))

    def skip(self, name: str) -> None:
        """Allow the file to hold a tensor that the model does not use."""
        self._unused.pop(self._file_name(name), None)

    def skip_layers(self, layers: range) -> None:
        """Allow the file to hold layers that the model does not use."""
        for name in self._checkpoint.tensors:
            if split_name(name)[0] in layers:
                self.skip(name)

    def check_all_used(self, family: str) -> None:
        """Refuse a file with a tensor that was neither taken, skipped nor ignored."""
        extra = [name for name in self._unused if not re.match(self._ignored, name)]
        if extra:
            more = f" (and {len(extra) - 1} more)" if extra[1:] else ""
            raise UnsupportedModelError(
                f"{self._checkpoint.path} holds the tensor {extra[0][:200]!r}{more}, which is "
                f"not supported in a {family} model with these settings."
            )

    def _file_name(self, name: str) -> str:
        layer, role = split_name(name)
        other = _OLLAMA_ROLES.get(role)
        if other is None or other not in self._roles or name in self._checkpoint.tensors:
            return name
        return other if layer is None else f"blk.{layer}.{other}"

    def _find(self, file_name: str) -> PackedTensor:
        if file_name not in self._checkpoint.tensors:
            raise ModelFileError(f"{self._checkpoint.path} lacks the tensor {file_name}.")
        return self._checkpoint.tensors[file_name]

    def _take(self, file_name: str, shape: tuple[int, ...]) -> PackedTensor:
        """Check a tensor's type and shape, and mark it as used. Axes of length 1 do not count."""
        tensor = self._find(file_name)
        if not tensor.encoding.can_decode:
            raise UnsupportedModelError(
                f"{self._checkpoint.path} stores {file_name} in the unsupported tensor type "
                f"{tensor.encoding.name!r}; weights must be F32, F16 or BF16."
            )
        if not is_same_shape(tensor.shape, shape):
            raise ModelFileError(
                f"The tensor {file_name} in {self._checkpoint.path} has the shape {tensor.shape}, "
                f"but the model's settings call for {shape}."
            )
        self._unused.pop(file_name, None)
        return tensor if tensor.shape == shape else tensor.reshaped(*shape)
