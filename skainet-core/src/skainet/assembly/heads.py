"""Chooses a model's prediction head: the one that is named, or its own, inside or beside it."""

import logging
from pathlib import Path

from skainet.architectures import Description, describe
from skainet.architectures.heads.registry import find_head, heads, is_head_alone
from skainet.architectures.loading import refuse_unsupported
from skainet.architectures.registry import find_family
from skainet.errors import ArgumentError, SkainetError
from skainet.formats import Checkpoint, Source, open_checkpoint
from skainet.formats.heads import find_heads

_log = logging.getLogger(__name__)


def describe_with_head(
    checkpoint: Checkpoint,
    quantize: str | None = None,
    draft: Source | bool | None = None,
    threads: int = 1,
) -> tuple[Description, Checkpoint | None]:
    """Describe a model with the head that the option `draft` means, and return that head too."""
    if draft is None:
        return _with_own_head(checkpoint, quantize, threads)
    if isinstance(draft, bool):
        return describe(checkpoint, quantize, None, threads), None
    named = open_checkpoint(draft, refuse_unsupported, with_head=False)
    head = named if is_head_alone(named) else None
    description = describe(checkpoint, quantize, head, threads)
    if head and description.task != "generate":
        raise ArgumentError(f"{checkpoint.name} generates nothing for {head.name} to draft.")
    return description, head


def _with_own_head(
    checkpoint: Checkpoint, quantize: str | None, threads: int
) -> tuple[Description, Checkpoint | None]:
    """Take the first head that fits. Any other is passed over with a warning."""
    faults = []
    for source in _candidates(checkpoint):
        try:
            head = source if isinstance(source, Checkpoint) else open_checkpoint(source)
            if head is checkpoint or is_head_alone(head):
                description = describe(checkpoint, quantize, head, threads)
                if description.task == "generate":
                    return description, head
        except SkainetError as error:
            faults.append(str(error))
    description = describe(checkpoint, quantize, None, threads)  # raises if the model is at fault
    for fault in faults:
        warn_unused(fault)
    return description, None


def warn_unused(fault: object) -> None:
    """Log why the model's prediction head is left out."""
    _log.warning("The model's prediction head is not used. %s", fault)


def _candidates(checkpoint: Checkpoint) -> list[Checkpoint | Path]:
    if is_head_alone(checkpoint):
        return []
    family, _ = find_family(checkpoint)
    if all(head.family != family.name for head in heads()):
        return []
    return [*([checkpoint] if find_head(checkpoint) else []), *find_heads(checkpoint.path)]
