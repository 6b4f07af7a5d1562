"""Places the values of a step in one slab, reusing the memory of those that are dead."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from skainet.backends import Kernel
from skainet.graph import Graph, Limits, Value

ALIGNMENT = 64


@dataclass(frozen=True)
class SlabLayout:
    """Each value's offset in the slab, and the slab's size."""

    offsets: Mapping[Value, int]
    nbytes: int


def value_bytes(value: Value, limits: Limits) -> int:
    return limits.rows_of(value.domain) * value.width * np.dtype(value.dtype).itemsize


def _lowest_gap(taken: list[tuple[int, int]], size: int) -> int:
    offset = 0
    for start, end in sorted(taken):
        if start - offset >= size:
            break
        offset = end
    return offset


def place(graph: Graph, kernels: Sequence[Kernel], limits: Limits) -> SlabLayout:
    """Give each value the lowest free offset, in order of first use. Results keep theirs."""
    inputs = tuple(graph.inputs.values())
    last_use = dict.fromkeys(inputs, -1) | {
        value: index
        for index, kernel in enumerate(kernels)
        for value in (*kernel.reads, *kernel.writes)
    }
    last_use |= dict.fromkeys(graph.results.values(), len(kernels))
    offsets: dict[Value, int] = {}
    live: dict[Value, tuple[int, int]] = {}
    nbytes = 0
    for index, born in enumerate([inputs, *(kernel.writes for kernel in kernels)], -1):
        live = {value: extent for value, extent in live.items() if last_use[value] >= index}
        for value in born:
            if value not in offsets:
                size = -(-value_bytes(value, limits) // ALIGNMENT) * ALIGNMENT
                offsets[value] = _lowest_gap(list(live.values()), size)
                live[value] = (offsets[value], offsets[value] + size)
                nbytes = max(nbytes, live[value][1])
    return SlabLayout(offsets, nbytes)
