"""The `--size` to convert a model to, so that it fits a plan's budget."""

from skainet.architectures import to_gguf
from skainet.architectures.mixtures import fitting
from skainet.errors import UnsupportedModelError
from skainet.formats import Checkpoint
from skainet.quantization.budget import stored_bytes
from skainet.runtime.plan import MemoryPlan
from skainet.tensors import PackedTensor

_SHARE = 0.98
"""Of the room for weights. A step's buffers differ a little with the encodings."""
# Generous figures for a header, which `size` counts too.
_HEADER_BYTES, _BYTES_PER_TOKEN, _BYTES_PER_TENSOR = 20_000, 80, 80


def fitting_size(plan: MemoryPlan, checkpoint: Checkpoint, n_vocab: int) -> str | None:
    """A size such as "1.1G" at which the model would fit, if it can be made that small."""
    size = int(_SHARE * (plan.budget_bytes - plan.text_bytes + plan.weight_bytes))
    size -= size % 10 ** max(0, len(str(size)) - 3)  # three digits
    try:
        if size < _least_bytes(checkpoint, n_vocab):
            return None
    except UnsupportedModelError:  # GGUF cannot hold it
        return None
    return f"{size / 1e9:g}G" if size >= 1e9 else f"{size / 1e6:g}M"


def _least_bytes(checkpoint: Checkpoint, n_vocab: int) -> int:
    matrices: dict[str, PackedTensor] = {}
    _, _, tensors = to_gguf(checkpoint, matrices.setdefault)
    sizes = {name: stored_bytes(tensor) for name, tensor in tensors.items()}
    for name, matrix in matrices.items():
        sizes[name] = min(sizes[name], stored_bytes(matrix, fitting("Q2_K", matrix)))
    header = _HEADER_BYTES + n_vocab * _BYTES_PER_TOKEN + len(tensors) * _BYTES_PER_TENSOR
    return header + sum(sizes.values())
