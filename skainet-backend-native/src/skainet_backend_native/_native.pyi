"""The compiled module. cpp/kernel_api.h says what each kernel does with its arguments."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, TypeAlias

from numpy.typing import NDArray

from skainet.graph import Step
from skainet.tensors.grids import Grid

_Array: TypeAlias = NDArray[Any]

GroupingSpec: TypeAlias = tuple[_Array, int, int]
"""Scratch of `grouping_size`, the number of experts chosen, and the number of experts."""
WeightSpec: TypeAlias = tuple[list[_Array], Encoding, _Array | None, _Array]
"""The matrix of each expert, their encoding, a bias, and the prepared activations."""
GateSpec: TypeAlias = tuple[WeightSpec, float, float]
"""The gate's weight, and the gain and limit of a clamped SwiGLU, or zeros."""
ProjectionSpec: TypeAlias = tuple[WeightSpec, GateSpec | None, Function, _Array | None, _Array]
"""The weight, a gate, the function, a residual, and the result."""

COMPILER: str
PAGE_TOKENS: int
MAX_HEAD_DIM: int
LOGITS_PER_RUN: int
MAX_TAPS: int
MAX_STATE_HEIGHT: int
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

def set_codebook(encoding: Encoding, entries: list[int], values: list[int], /) -> None: ...
def cpu_family() -> str: ...
def layout_for(build: str, encoding: Encoding, /) -> Layout: ...
def prepared_row_bytes(build: str, layout: Layout, columns: int, /) -> int: ...
def grouping_size(n_pairs: int, n_experts: int, /) -> int: ...

class Pool:
    def __init__(self, affinities: Sequence[Sequence[int]], /) -> None: ...

class Quantizer:
    """The kernels of cpp/quantize_api.h. Misfit arrays raise ValueError."""

    def __init__(self, build: str, pool: Pool, threads: int, /) -> None: ...
    def encode(
        self,
        grid: Grid,
        trials: _Array,
        rows: _Array,
        source: Encoding,
        importance: _Array,
        order: _Array,
        feedback: _Array | None,
        out: _Array,
        /,
    ) -> _Array: ...
    def add_moments(self, x: _Array, moments: _Array, /) -> None: ...
    def factor(self, matrices: _Array, /) -> None: ...

class Program:
    """Methods that are not listed here append a kernel. Misfit arrays raise ValueError."""

    def __init__(self, build: str, pool: Pool, step: Step, /) -> None: ...
    def run(
        self, n_tokens: int, n_outputs: int, tunings: _Array, clock: _Array | None, /
    ) -> None: ...
    def multiply(self, n_tokens: int, tunings: _Array, matrix: _Array, /) -> None:
        """Run a program whose matmul was appended without a matrix."""
    def time_tasks(
        self, n_tokens: int, n_outputs: int, tunings: _Array, /
    ) -> list[list[list[int]]]: ...
    def __getattr__(self, kernel: str) -> Callable[..., None]:
        """The bindings in cpp/python, which check their own arguments."""
