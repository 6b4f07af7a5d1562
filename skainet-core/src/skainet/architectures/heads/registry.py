"""Tells which head a checkpoint holds, and whether it holds a model too."""

import re

from skainet.architectures.heads.head import Head
from skainet.architectures.hf.checkpoint import model_type
from skainet.formats.checkpoint import Checkpoint

_HEAD_TENSOR = re.compile(r"\b(mtp|nextn)\.")
_FIRST_LAYER = re.compile(r"^blk\.0\.|(?<!mtp\.)\blayers\.0\.")


def heads() -> list[Head]:
    """Every kind of head."""
    from skainet.architectures.heads import gemma4, qwen35  # like families, they use this package

    return [*qwen35.HEADS, *gemma4.HEADS]


def find_head(checkpoint: Checkpoint) -> Head | None:
    """The kind of head whose tensors a checkpoint holds. Many configs name one that is gone."""
    for head in heads():
        if checkpoint.dialect == "gguf":
            matches = checkpoint.architecture == head.name
        else:
            matches = not {checkpoint.architecture, model_type(checkpoint)}.isdisjoint(
                head.hf.model_types
            )
        if matches and (head.name != head.family or _has(checkpoint, _HEAD_TENSOR)):
            return head
    return None


def is_head_alone(checkpoint: Checkpoint) -> bool:
    """Whether a checkpoint holds a head without its model."""
    head = find_head(checkpoint)
    return head is not None and (head.name != head.family or not _has(checkpoint, _FIRST_LAYER))


def _has(checkpoint: Checkpoint, tensor: re.Pattern[str]) -> bool:
    return any(map(tensor.search, checkpoint.tensors))
