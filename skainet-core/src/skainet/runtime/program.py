"""Runs steps: a lowered graph, compiled against its slab and caches."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skainet.backends import Memory
from skainet.graph import CacheSpec, Step, Value
from skainet.graph.inputs import presence_of
from skainet.runtime.lowering import Lowered
from skainet.runtime.memory import reserve
from skainet.runtime.tracing.recorder import RunRecorder
from skainet.runtime.tracing.trace import Trace, forward_scope
from skainet.tensors import Ints


@dataclass(frozen=True, slots=True)
class InputRows:
    """Values for one of the graph's inputs, for a segment's rows from row `first` on."""

    name: str
    values: ArrayLike
    """(rows, width), or (rows,) for a width of 1."""
    first: int = 0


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
    inputs: Sequence[InputRows] = ()
    """What takes the place of the inputs' defaults. A row with "embeddings" still needs an id."""
    n_replayed: int = 0
    """How many positions before `start` were tentative in the sequence's previous step."""
    n_tentative: int = 0
    """How many of the last positions, replayed or new, may be taken back after this step."""
    n_after_outputs: int = 0
    """How many rows follow the wanted ones, as where an encoder reads its first token."""


class Program:
    """Owns the slab and replays the compiled runs. One thread at a time may run it."""

    def __init__(
        self,
        lowered: Lowered,
        caches: Mapping[CacheSpec, NDArray[Any]],
        trace: Trace | None = None,
        name: str | None = None,
    ) -> None:
        """A trace calls the steps by `name`, or else "prefill" and "decode"."""
        self.lowered, self._name = lowered, name
        self.step = Step(lowered.limits, caches, lowered.graph.index_inputs)
        with forward_scope(trace):
            self.slab = reserve(lowered.slab.nbytes, "slab", huge_pages=True)
        values = {value: self._view(value) for value in lowered.slab.offsets}
        self.inputs = {name: values[value] for name, value in lowered.graph.inputs.items()}
        """The float inputs, each as (most rows, width). A step overwrites them."""
        self.results = {name: values[value] for name, value in lowered.graph.results.items()}
        """Each as (most rows, width). The next step overwrites them."""
        memory = Memory(values, caches, self.step)
        self.runners = [
            part.provider.compile(part.run, part.kernels, memory) for part in lowered.runs
        ]
        self._trace = trace
        self._finalizers: list[Callable[[], object]] = []
        self._recorders = [
            RunRecorder(trace, part, runner, self.step)
            for part, runner in zip(lowered.runs, self.runners, strict=True)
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
        self._fill_step(segments)
        if self._trace:
            self._run_traced(self._trace, segments, self._recorders)
        else:
            for runner in self.runners:
                runner(None)
        if self.step.cancelled[0]:
            self.clear_cancellation()
            return False
        for runner in self.runners:
            runner.tune()
        return True

    def run_in_pieces(self, segments: Sequence[Segment]) -> Iterator[bool]:
        """Like `run`, but pause after each run of ops. It yields False, and ends, if cancelled."""
        self._fill_step(segments)
        for index, runner in enumerate(self.runners):
            if self._trace:
                self._run_traced(self._trace, segments, self._recorders[index : index + 1])
            else:
                runner(None)
            if self.step.cancelled[0]:
                self.clear_cancellation()
                yield False
                return
            runner.tune()
            yield True

    def tuning(self, rows: int) -> dict[str, int | str]:
        """What the providers have chosen so far for steps of this many rows."""
        return {name: value for each in self.runners for name, value in each.tuning(rows).items()}

    def _run_traced(
        self, trace: Trace, segments: Sequence[Segment], recorders: Sequence[RunRecorder]
    ) -> None:
        is_decode = all(each.start and each.n_outputs == len(each.tokens) for each in segments)
        name = self._name or ("decode" if is_decode else "prefill")
        with trace.step(name, self.step.tokens.count) as number:
            for recorder in recorders:
                recorder(number)

    def cancel(self) -> None:
        """End the step that is running, or else the next one. Any thread may call this."""
        self.step.cancelled[0] = 1

    def clear_cancellation(self) -> None:
        """Withdraw a `cancel` that no step has acted on."""
        self.step.cancelled[0] = 0

    def when_closed(self, callback: Callable[[], None]) -> None:
        """Call this once, when the program is closed or collected."""
        self._finalizers.append(weakref.finalize(self, callback))

    def close(self) -> None:
        self._recorders.clear()
        while self.runners:
            self.runners.pop().close()
        for finalizer in self._finalizers:
            finalizer()

    def _fill_step(self, segments: Sequence[Segment]) -> None:
        """Fill the step's arrays, from lists: an assignment for each segment would cost more."""
        step = self.step
        tokens: list[int] = []
        positions: list[int] = []
        sequences: list[int] = []
        selected: list[int] = []
        temperatures: list[float] = []
        given: list[tuple[InputRows, range]] = []
        for index, segment in enumerate(segments):
            count = len(segment.tokens)
            for each in segment.inputs:
                given.append((each, range(len(tokens), len(tokens) + count)))
            tokens.extend(segment.tokens)
            positions += range(segment.start, segment.start + count)
            sequences += [index] * count
            outputs_end = len(tokens) - segment.n_after_outputs
            selected += range(outputs_end - segment.n_outputs, outputs_end)
            temperatures += [segment.temperature] * segment.n_outputs
            for window, table in segment.page_tables.items():
                step.page_tables[window][index, : len(table)] = table
        step.tokens.fill(tokens, positions, sequences)
        for each, rows in given:
            self._set_input(each, rows)
        step.select(selected)
        step.temperatures[: len(selected)] = temperatures
        step.state_slots[: len(segments)] = [segment.state_slot for segment in segments]
        step.n_replayed[: len(segments)] = [segment.n_replayed for segment in segments]
        step.n_tentative[: len(segments)] = [segment.n_tentative for segment in segments]

    def _set_input(self, given: InputRows, segment_rows: range) -> None:
        values, indices = np.asarray(given.values), self.step.tokens.inputs
        if given.name not in self.inputs and given.name not in indices:
            raise ValueError(f"the graph has no input named {given.name!r}")
        if not 0 <= given.first <= len(segment_rows) - len(values):
            raise ValueError(f"the input {given.name!r} has rows outside its segment")
        start = segment_rows.start + given.first
        rows = slice(start, start + len(values))
        buffer = self.inputs[given.name] if given.name in self.inputs else indices[given.name].T
        buffer[rows] = values.reshape(len(values), buffer.shape[1])
        if (presence := presence_of(given.name).name) in indices:
            indices[presence][0, rows] = 1
