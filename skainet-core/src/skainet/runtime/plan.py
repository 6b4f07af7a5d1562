"""What a model will hold in memory, worked out from its header."""

import sys
from dataclasses import asdict, dataclass
from typing import Any

from skainet.runtime.counts import megabytes

# Resident sizes with CPython 3.11 on x86-64 Linux; benchmarks/memory.py shows the plan's error.
INTERPRETER_BYTES = 64_000_000 if "free-threading" in sys.version else 49_000_000
"""Python with NumPy, this library and its backends."""


@dataclass(frozen=True)
class Suggestion:
    """One change that makes a plan smaller."""

    change: str
    """In words that suit both `load` and the command line, such as "a context of 2048"."""
    options: dict[str, Any]
    """The options of `load` that make the change."""
    saves_bytes: int
    fits: bool
    """Whether this change alone brings the plan within its budget."""

    def __str__(self) -> str:
        enough = "fits" if self.fits else "is not enough alone"
        return f"{self.change} saves {megabytes(self.saves_bytes)} and {enough}"


@dataclass(frozen=True)
class MemoryPlan:
    """The resident memory of a process that runs a model, by part, against a budget."""

    context: int
    cache_tokens: int
    committed: bool
    """Whether all but `on_use_bytes` is resident after the load. Either way it is the most."""
    mapped_weight_bytes: int
    copied_weight_bytes: int
    cache_bytes: int
    """KV pages and recurrent states."""
    slab_bytes: int
    """Every buffer of a step."""
    overhead_bytes: int
    """An estimate for the interpreter, the libraries and the tokenizer."""
    draft_bytes: int
    """The weights, caches and slab of the draft model or the prediction head."""
    budget_bytes: int = 0
    suggestions: tuple[Suggestion, ...] = ()
    """Empty if the plan fits."""
    promised_bytes: int = 0
    """What the system counts as free but other loaded models may take. The budget is without it."""
    pageable_bytes: int = 0
    """The mapped weights of the model and its draft, which the system can drop and read again."""
    can_load: bool = True
    """Whether all that cannot be paged fits. Unless the rest `fits` too, it is read as needed."""
    kv_type: str = "F16"
    tower_bytes: int = 0
    """The weights and buffers of the vision tower, which are taken only for the first picture."""
    max_sequences: int = 1
    """How many sequences can run at once, if the cache holds their tokens."""
    on_use_bytes: int = 0
    """In a committed plan, what is taken only once used: a tower, and room for more sequences."""
    convert_size: str | None = None
    """If the plan does not fit, a `size` for `convert`, such as "1.1G", at which it would."""
    picture_bytes: int = 0
    """What text alone never takes: `tower_bytes`, and the overhead of handling pictures."""

    @property
    def weight_bytes(self) -> int:
        return self.mapped_weight_bytes + self.copied_weight_bytes

    @property
    def model_bytes(self) -> int:
        """Everything but the overhead: what a trace counts as live."""
        own = self.weight_bytes + self.cache_bytes + self.slab_bytes
        return own + self.draft_bytes + self.tower_bytes

    @property
    def total_bytes(self) -> int:
        return self.model_bytes + self.overhead_bytes

    @property
    def unpageable_bytes(self) -> int:
        return self.total_bytes - self.pageable_bytes

    @property
    def text_bytes(self) -> int:
        """The total of a model that is shown no picture."""
        return self.total_bytes - self.picture_bytes

    @property
    def fits(self) -> bool:
        """Whether it fits as it is loaded, for text. Pictures need room for `total_bytes`."""
        return self.text_bytes <= self.budget_bytes

    def to_dict(self) -> dict[str, Any]:
        """The fields and the totals, ready for JSON."""
        totals = ("total_bytes", "text_bytes", "fits", "weight_bytes", "unpageable_bytes")
        return {name: getattr(self, name) for name in totals} | asdict(self)
