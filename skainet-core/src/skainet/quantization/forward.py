"""Runs a graph on a few short sequences, with every row's results wanted."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.backends import bind, registry
from skainet.graph import CacheSpec, Graph, KVCache, Limits, StateCache
from skainet.graph.inputs import SEGMENT_END
from skainet.runtime.caches.layout import pages_for, unit_bytes
from skainet.runtime.lowering import lower
from skainet.runtime.memory import reserve
from skainet.runtime.program import Program, Segment

MOST_SEQUENCES = 64
_ROWS = 64

Results = Mapping[str, NDArray[Any]]


def sequence_bytes(graph: Graph, length: int) -> int:
    """The size of one sequence's caches."""
    pages = unit_bytes(spec for spec in graph.caches if isinstance(spec, KVCache))
    states = unit_bytes(spec for spec in graph.caches if isinstance(spec, StateCache))
    return pages * pages_for(length) + states


def _zeroed(spec: CacheSpec, units: int) -> NDArray[Any]:
    block = reserve(units * unit_bytes([spec]), spec.name, huge_pages=False)
    return block.view(spec.dtype).reshape(units, *spec.unit_shape)


def steps(
    graph: Graph,
    sequences: Sequence[list[int]],
    length: int,
    at_once: int,
    threads: int,
    backend: str | None = None,
) -> Iterator[tuple[Results, dict[int, int]]]:
    """Run the sequences, `at_once` at a time. The caller may extend them meanwhile, to `length`.

    Each step yields its results, and by sequence the row of any that has now been read to its end.
    """
    is_read_whole = SEGMENT_END in graph.index_inputs
    rows, at_once = (length, 1) if is_read_whole else (_ROWS, at_once)
    n_pages, chunk = pages_for(length), rows // at_once
    windows = {spec.window for spec in graph.caches if isinstance(spec, KVCache)}
    caches = {
        spec: _zeroed(spec, at_once * (n_pages if isinstance(spec, KVCache) else 1))
        for spec in graph.caches
    }
    tables = [
        dict.fromkeys(windows, range(slot * n_pages, (slot + 1) * n_pages))
        for slot in range(at_once)
    ]
    providers = bind(graph, backend or registry().best_available().name)
    lowered = lower(graph, providers, Limits(length, rows, rows, at_once), threads)
    with closing(Program(lowered, caches)) as program:
        for first in range(0, len(sequences), at_once):
            for spec in graph.caches:
                if isinstance(spec, StateCache):
                    caches[spec].fill(0)
            batch = sequences[first : first + at_once]
            read = [0] * len(batch)
            while segments := [
                Segment(tokens, read[slot], len(tokens), tables[slot], slot)
                for slot, sequence in enumerate(batch)
                if (tokens := sequence[read[slot] : read[slot] + chunk])
            ]:
                program.run(segments)
                ends, row = {}, 0
                for segment in segments:
                    slot, row = segment.state_slot, row + len(segment.tokens)
                    read[slot] += len(segment.tokens)
                    if read[slot] == len(batch[slot]):
                        ends[first + slot] = row - 1
                yield {name: values[:row] for name, values in program.results.items()}, ends


def outputs(
    graph: Graph, sequences: Sequence[list[int]], threads: int, backend: str | None = None
) -> Iterator[NDArray[Any]]:
    """Step by step, the logits of each row, or an encoder's hidden states."""
    name = "logits" if "logits" in graph.results else next(iter(graph.results))
    for results, _ in steps(graph, sequences, max(map(len, sequences)), 1, threads, backend):
        yield np.array(results[name])
