"""The compiled module. cpp/kernel_api.h says what each kernel does with its arguments."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias

from numpy.typing import NDArray

from skainet.graph import Step

_Array: TypeAlias = NDArray[Any]

GroupingSpec: TypeAlias = tuple[_Array, int, int]
"""Scratch of `grouping_size`, the number of experts chosen, and the number of experts."""
WeightSpec: TypeAlias = tuple[list[_Array], Encoding, _Array | None, _Array]
"""The matrix of each expert, their encoding, a bias, and the prepared activations."""
ProjectionSpec: TypeAlias = tuple[WeightSpec, WeightSpec | None, Function, _Array | None, _Array]
"""The weight, a gate, the function, a residual, and the result."""

PAGE_TOKENS: int
MAX_HEAD_DIM: int
LOGITS_PER_RUN: int
MAX_TAPS: int
MAX_PROJECTIONS: int

# Members are looked up by the core's names for them.
class Encoding(Enum):
    F32 = ...

class Function(Enum):
    identity = ...

class Layout(Enum):
    floats = ...

class Domain(Enum):
    tokens = ...

def builds() -> dict[str, bool]:
    """For each compiled build, fastest first, whether this machine can run it."""

def cpu_family() -> str: ...
def layout_for(build: str, encoding: Encoding, /) -> Layout: ...
def prepared_row_bytes(build: str, layout: Layout, columns: int, /) -> int: ...
def grouping_size(n_pairs: int, n_experts: int, /) -> int: ...

class Pool:
    def __init__(self, affinities: Sequence[Sequence[int]], /) -> None: ...

class Program:
    """Other methods than `run` and `time_tasks` append a kernel. Misfit arrays raise ValueError."""

    def __init__(self, build: str, pool: Pool, step: Step, /) -> None: ...
    def run(
        self, n_tokens: int, n_outputs: int, tunings: _Array, clock: _Array | None, /
    ) -> None: ...
    def time_tasks(
        self, n_tokens: int, n_outputs: int, tunings: _Array, /
    ) -> list[list[list[int]]]: ...
    def group_by_expert(self, domain: Domain, ids: _Array, grouping: GroupingSpec, /) -> None: ...
    def prepare(
        self,
        domain: Domain,
        x: _Array,
        columns: int,
        norm_weight: _Array | None,
        eps: float,
        grouping: GroupingSpec | None,
        layout: Layout,
        out: _Array,
        /,
    ) -> None: ...
    def matmul(
        self,
        domain: Domain,
        columns: int,
        projections: list[ProjectionSpec],
        grouping: GroupingSpec | None,
        /,
    ) -> None: ...
    def embed(
        self, domain: Domain, table: _Array, encoding: Encoding, by_position: bool, out: _Array, /
    ) -> None: ...
    def rope_angles(
        self, domain: Domain, frequencies: _Array, neighbours: bool, scale: float, out: _Array, /
    ) -> None: ...
    def rope(
        self,
        domain: Domain,
        x: _Array,
        angles: _Array,
        head_dim: int,
        neighbours: bool,
        out: _Array,
        /,
    ) -> None: ...
    def store_kv(
        self, domain: Domain, k: _Array, v: _Array, pages: _Array, tables: _Array, window: int, /
    ) -> None: ...
    def attend(
        self,
        domain: Domain,
        q: _Array,
        pages: _Array,
        tables: _Array,
        window: int,
        causal: bool,
        scale: float,
        softcap: float,
        scratch: _Array,
        out: _Array,
        /,
    ) -> None: ...
    def norm(
        self,
        domain: Domain,
        x: _Array,
        size: int,
        eps: float,
        weight: _Array | None,
        bias: _Array | None,
        center: bool,
        out: _Array,
        /,
    ) -> None: ...
    def elementwise(
        self,
        domain: Domain,
        x: _Array,
        out: _Array,
        *,
        factor: float = ...,
        weight: _Array | None = ...,
        bias: _Array | None = ...,
        function: Function = ...,
        times: _Array | None = ...,
        plus: _Array | None = ...,
    ) -> None: ...
    def slice(
        self, domain: Domain, x: _Array, start: int, size: int, period: int, out: _Array, /
    ) -> None: ...
    def select(self, x: _Array, out: _Array, /) -> None: ...
    def route(
        self, domain: Domain, scores: _Array, normalize: bool, ids: _Array, shares: _Array, /
    ) -> None: ...
    def expert_sum(
        self,
        domain: Domain,
        y: _Array,
        ids: _Array,
        shares: _Array,
        scales: _Array | None,
        out: _Array,
        /,
    ) -> None: ...
    def candidates(
        self,
        domain: Domain,
        logits: _Array,
        scratch: _Array,
        ids: _Array,
        top: _Array,
        totals: _Array,
        /,
    ) -> None: ...
    def short_conv(
        self, domain: Domain, x: _Array, weight: _Array, slots: _Array, out: _Array, /
    ) -> None: ...
    def delta_rule(
        self,
        domain: Domain,
        q: _Array,
        k: _Array,
        v: _Array,
        g: _Array,
        beta: _Array,
        key_dim: int,
        tiled: bool,
        slots: _Array,
        out: _Array,
        /,
    ) -> None: ...
