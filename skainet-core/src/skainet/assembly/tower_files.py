"""Finds the files that hold a model's vision tower."""

from contextlib import suppress

from skainet.architectures.vision.processor_config import stated_picture_tokens
from skainet.assembly.prepared import Prepared
from skainet.errors import ArgumentError, SkainetError
from skainet.formats import Checkpoint, projectors
from skainet.graph.inputs import LAST_VISIBLE


def has_tower_at_hand(prepared: Prepared) -> bool:
    """Whether a plan should look for a tower: one is named, or its files are all here."""
    if "projector" in prepared.options:
        return True
    model = prepared.checkpoint
    if prepared.description.task != "generate" or projectors.missing_files(model):
        return False
    return projectors.has_tower(model)


def rows_seen_together(prepared: Prepared) -> int:
    """How many of a picture's rows must share a step, where the files at hand say so, or else 0."""
    with suppress(SkainetError):  # the first picture will report it
        if LAST_VISIBLE in prepared.lowered.graph.index_inputs and has_tower_at_hand(prepared):
            return stated_picture_tokens(tower_checkpoint(prepared))
    return 0


def tower_checkpoint(prepared: Prepared) -> Checkpoint:
    """The files of the tower, downloaded if need be. A model without one is refused."""
    model = prepared.checkpoint
    if (named := prepared.options.get("projector")) is not None:
        return projectors.open_projector(named)
    if source := projectors.tower_source(model):
        return source
    hint = "name its mmproj file with --projector (projector=), or " * (model.format == "gguf")
    raise ArgumentError(
        f"{model.name} has no vision tower, so it cannot see images; {hint}use a model that has "
        "one, such as HuggingFaceTB/SmolVLM-256M-Instruct."
    )
