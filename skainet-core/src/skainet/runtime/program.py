"""A lowered graph with its memory: the one step function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skainet.backends import Memory
from skainet.graph import CacheSpec, Rows, Step, Value
from skainet.runtime.lowering import Lowered
from skainet.runtime.memory import reserve
from skainet.runtime.tracing.recorder import RunRecorder
from skainet.runtime.tracing.trace import Trace, forward_scope
from skainet.tensors import Ints


@dataclass(slots=True)
class Segment:
    """One sequence's part of a step: tokens at the positions from `start` on."""

    tokens: Sequence[int] | Ints
    start: int = 0
    n_outputs: int = 0
    """How many of the last rows have their results wanted."""
    page_tables: Mapping[int | None, Sequence[int] | Ints] = field(default_factory=dict)
    """For each pool, by window, the sequence's pages from position 0 on."""
    state_slot: int = 0
    temperature: float = 0.0


class Program:
    """Owns the slab and replays the compiled runs. One thread at a time may run it."""

    def __init__(
        self,
        lowered: Lowered,
        caches: Mapping[CacheSpec, NDArray[Any]],
        trace: Trace | None = None,
    ) -> None:
        self.lowered = lowered
        self.step = Step(lowered.limits, caches)
        with forward_scope(trace):
            self.slab = reserve(lowered.slab.nbytes, "slab", huge_pages=True)
        values = {value: self._view(value) for value in lowered.slab.offsets}
        self.inputs = [values[value] for value in lowered.graph.inputs]
        self.results = {name: values[value] for name, value in lowered.graph.results.items()}
        """Each as (most rows, width). The next step overwrites them."""
        memory = Memory(values, caches, self.step)
        self._runners = [
            part.provider.compile(part.run, part.kernels, memory) for part in lowered.runs
        ]
        self._trace = trace
        self._recorders = [
            RunRecorder(trace, part, runner, self.step)
            for part, runner in zip(lowered.runs, self._runners, strict=True)
            if trace
        ]

    def _view(self, value: Value) -> NDArray[Any]:
        shape = (self.lowered.limits.rows_of(value.domain), value.width)
        return np.ndarray(shape, value.dtype, self.slab, self.lowered.slab.offsets[value])

    def run(self, segments: Sequence[Segment]) -> bool:
        """Run one step; its results hold each segment's wanted rows, in order.

        False means that it was cancelled: its results, its positions in the KV caches and its
        sequences' recurrent states are then undefined.
        """
        self._describe(segments)
        if self._trace:
            self._run_traced(self._trace, segments)
        else:
            for runner in self._runners:
                runner(None)
        if self.step.cancelled[0]:
            self.step.cancelled[0] = 0
            return False
        for runner in self._runners:
            runner.tune()
        return True

    def tuning(self, rows: int) -> dict[str, int | str]:
        """What the providers have chosen so far for steps of this many rows."""
        return {name: value for each in self._runners for name, value in each.tuning(rows).items()}

    def run_on_inputs(self, n_rows: int) -> None:
        """Run a graph that starts from `inputs`, not from tokens, and so needs no description."""
        self.step.tokens.count = n_rows
        for runner in self._runners:
            runner(None)

    def _run_traced(self, trace: Trace, segments: Sequence[Segment]) -> None:
        is_decode = all(each.start and each.n_outputs == len(each.tokens) for each in segments)
        with trace.step("decode" if is_decode else "prefill", self.step.tokens.count) as number:
            for recorder in self._recorders:
                recorder(number)

    def cancel(self) -> None:
        """From any thread: end the step that is running, or else the next one."""
        self.step.cancelled[0] = 1

    def close(self) -> None:
        self._recorders.clear()
        while self._runners:
            self._runners.pop().close()

    def _describe(self, segments: Sequence[Segment]) -> None:
        """Gathered in lists first: a NumPy assignment for each segment would cost far more."""
        step = self.step
        tokens: list[int] = []
        positions: list[int] = []
        sequences: list[int] = []
        selected: list[int] = []
        temperatures: list[float] = []
        for index, segment in enumerate(segments):
            tokens.extend(segment.tokens)
            positions += range(segment.start, segment.start + len(segment.tokens))
            sequences += [index] * len(segment.tokens)
            selected += range(len(tokens) - segment.n_outputs, len(tokens))
            temperatures += [segment.temperature] * segment.n_outputs
            for window, table in segment.page_tables.items():
                step.page_tables[window][index, : len(table)] = table
        columns = tokens, positions, sequences
        _fill(step.tokens, *columns)
        _fill(step.outputs, *([column[row] for row in selected] for column in columns))
        step.selected[: len(selected)] = selected
        step.temperatures[: len(selected)] = temperatures
        step.state_slots[: len(segments)] = [segment.state_slot for segment in segments]


def _fill(rows: Rows, tokens: list[int], positions: list[int], sequences: list[int]) -> None:
    rows.count = count = len(tokens)
    rows.tokens[:count] = tokens
    rows.positions[:count] = positions
    rows.sequences[:count] = sequences
