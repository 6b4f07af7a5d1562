"""Finds the files that hold a model's vision tower."""

from skainet.assembly.preparation import Prepared
from skainet.errors import ArgumentError
from skainet.formats import Checkpoint


def may_have_tower(prepared: Prepared) -> bool:
    """Whether a plan should look for a tower. The answer is quick, and downloads nothing."""
    return prepared.description.task == "generate" and "vision_config" in prepared.checkpoint.config


def tower_checkpoint(prepared: Prepared) -> Checkpoint:
    """The files of the tower. A model without one is refused."""
    if not may_have_tower(prepared):
        raise ArgumentError(
            f"{prepared.checkpoint.name} has no vision tower, so it cannot see images; use a model "
            "that has one, such as HuggingFaceTB/SmolVLM-256M-Instruct."
        )
    return prepared.checkpoint
