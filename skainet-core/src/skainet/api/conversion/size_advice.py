"""The `--size` to convert a model to, so that it fits a plan's budget."""

from skainet.api.conversion import projector
from skainet.architectures import to_gguf
from skainet.architectures.mixtures import fitting
from skainet.assembly.prepared import Prepared
from skainet.errors import UnsupportedModelError
from skainet.formats import Checkpoint
from skainet.quantization.budget import stored_bytes
from skainet.runtime.plan import MemoryPlan
from skainet.tensors import PackedTensor

_SHARE = 0.98
"""Of the room for weights. A step's buffers differ a little with the encodings."""
# Generous figures for a header, which `size` counts too.
_HEADER_BYTES, _BYTES_PER_TOKEN, _BYTES_PER_TENSOR = 20_000, 80, 80


def fitting_size(plan: MemoryPlan, prepared: Prepared) -> str | None:
    """A size such as "1.1G" at which the model would fit, if it can be made that small."""
    model, head, n_vocab = prepared.checkpoint, prepared.head, prepared.description.n_vocab
    # A tower is part of the size, but takes no memory until there is a picture.
    tower = list(map(stored_bytes, projector.quantized_tensors(model).values()))
    size = int(_SHARE * (plan.budget_bytes - plan.text_bytes + plan.weight_bytes)) + sum(tower)
    size -= size % 10 ** max(0, len(str(size)) - 3)  # three digits
    try:
        least = _file_bytes(_sizes(model, "Q2_K"), n_vocab) + _file_bytes(tower, 0)
        if head and head is not model:
            least += _file_bytes(_sizes(head, "Q8_0"), n_vocab)
    except UnsupportedModelError:  # GGUF cannot hold it
        return None
    if size < least:
        return None
    return f"{size / 1e9:g}G" if size >= 1e9 else f"{size / 1e6:g}M"


def _sizes(checkpoint: Checkpoint, encoding: str) -> list[int]:
    """The bytes of each tensor, with matrices in this encoding unless theirs is smaller."""
    matrices: dict[str, PackedTensor] = {}
    _, _, tensors = to_gguf(checkpoint, matrices.setdefault)
    sizes = {name: stored_bytes(tensor) for name, tensor in tensors.items()}
    for name, matrix in matrices.items():
        sizes[name] = min(sizes[name], stored_bytes(matrix, fitting(encoding, matrix)))
    return list(sizes.values())


def _file_bytes(sizes: list[int], n_vocab: int) -> int:
    header = _HEADER_BYTES + n_vocab * _BYTES_PER_TOKEN + len(sizes) * _BYTES_PER_TENSOR
    return header + sum(sizes) if sizes else 0
