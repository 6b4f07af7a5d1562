"""The integer inputs that ops read for each row of a step. Each has a default that suits text."""

from dataclasses import dataclass
from typing import Literal

Default = Literal["token", "position", "segment_end", "zero"]
"""A row's token id, its position in the cache, its sequence's last position in the step, or 0."""


@dataclass(frozen=True)
class IndexInput:
    """`width` int32 numbers for each row. A graph declares one by having an op that reads it."""

    name: str
    default: Default
    width: int = 1


IDS = IndexInput("ids", "token")
POSITIONS = IndexInput("positions", "position")
"""For RoPE and tables of positions. A row's place in the caches is the step's own business."""
TOKEN_TYPES = IndexInput("token_types", "zero")
POOLED_FROM = IndexInput("pooled_from", "zero")
"""The first position that `Pool` counts, so that it can leave out a prompt."""
LAST_VISIBLE = IndexInput("last_visible", "position")
"""The last cache position that causal attention sees. It is at least the row's own, does not fall
along a sequence, and lies within the step."""
SEGMENT_END = IndexInput("segment_end", "segment_end")
"""The same, for attention in both directions."""
OWN_POSITION = IndexInput("own_position", "position")
"""The same, for attention that stays causal within a picture. No caller gives it."""


def presence_of(name: str) -> IndexInput:
    """The input that is 1 in the rows for which the caller has given the float input `name`."""
    return IndexInput(f"has_{name}", "zero")
