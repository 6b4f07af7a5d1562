"""Runs a case through a `Program`, in memory full of NaN, so that a stray read shows."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skainet.backends import Provider
from skainet.graph import MAX_ROLLBACK, PAGE_TOKENS, CacheSpec, KVCache, Limits
from skainet.graph.inputs import LAST_VISIBLE, POOLED_FROM, SEGMENT_END
from skainet.runtime.lowering import lower
from skainet.runtime.memory import reserve
from skainet.runtime.program import InputRows, Program, Segment
from skainet.tensors import Ints
from skainet.testing.case import VOCABULARY, Case

_NO_PAGE = 1 << 30
_NAN_BYTE = 0xFF  # a NaN in F16 and F32 alike
_TEMPERATURES = (0.0, 0.7, 1.5)


class Piece(NamedTuple):
    """A sequence, and the positions that it has in one step."""

    sequence: int
    span: range
    n_replayed: int = 0
    n_tentative: int = 0
    n_rejected: int = 0
    """How many of the last rows have wrong inputs, and are taken back after the step."""


Steps = Sequence[Sequence[Piece]]


def all_at_once(case: Case) -> Steps:
    """One step that holds all rows of all sequences."""
    return [[Piece(sequence, range(length)) for sequence, length in enumerate(case.lengths)]]


def _needs_whole_sequences(case: Case) -> bool:
    reads_whole = {SEGMENT_END, POOLED_FROM}.intersection(case.graph.index_inputs)
    return bool(reads_whole) or LAST_VISIBLE.name in case.indices


def row_by_row(case: Case) -> Steps:
    """A step for each row, or for each sequence if the case's ops need them whole."""
    pieces = all_at_once(case)[0]
    if _needs_whole_sequences(case):
        return [[piece] for piece in pieces]
    return [[Piece(piece.sequence, range(p, p + 1))] for piece in pieces for p in piece.span]


def ragged(case: Case) -> Steps:
    """Sequences advance side by side, in reverse order, by 1, 2, 3 and more rows at a time."""
    if _needs_whole_sequences(case):
        return [all_at_once(case)[0][::-1]]
    steps: dict[int, list[Piece]] = {}
    for sequence, rest, *_ in reversed(all_at_once(case)[0]):
        for step, size in enumerate(count(1 + 2 * sequence)):
            if not rest:
                break
            steps.setdefault(step, []).append(Piece(sequence, rest[:size]))
            rest = rest[size:]
    return list(steps.values())


def rolled_back(case: Case) -> Steps:
    """Steps end in tentative rows, of which some are wrong and some stay so for several steps."""
    if _needs_whole_sequences(case):
        return all_at_once(case)
    rng = np.random.default_rng(0)
    steps: dict[int, list[Piece]] = {}
    for sequence, rest, *_ in all_at_once(case)[0]:
        n_replayed = 0
        for step in count():
            if not rest:
                break
            span = rest[: rng.choice([1, 2, 4, MAX_ROLLBACK + 1, MAX_ROLLBACK + 4])]
            most = min(MAX_ROLLBACK, n_replayed + len(span))
            n_tentative = int(rng.choice([most, int(rng.integers(most + 1))]))
            some = int(rng.integers(min(n_tentative, len(span) - 1) + 1))
            n_rejected = int(rng.choice([0, some]))
            if span == rest and not n_rejected:
                n_tentative = 0  # so that the states end as they do in any other steps
            piece = Piece(sequence, span, n_replayed, n_tentative, n_rejected)
            steps.setdefault(step, []).append(piece)
            rest, n_replayed = rest[len(span) - n_rejected :], n_tentative - n_rejected
    return list(steps.values())


@dataclass(frozen=True)
class Outcome:
    """What running a case gave."""

    results: dict[str, NDArray[Any]]
    """By sequence and then by position, whatever the steps were."""
    caches: dict[CacheSpec, NDArray[Any]]
    """NaN wherever nothing was written."""


class Replay:
    """A case's inputs, with its pages and state slots shuffled."""

    def __init__(self, case: Case) -> None:
        rng = np.random.default_rng(0)
        n_rows, n_sequences, context = sum(case.lengths), len(case.lengths), max(case.lengths)
        self._case = case
        self._limits = Limits(context, n_rows, max(1, n_sequences * case.wanted), n_sequences)
        self._first_rows = np.cumsum((0, *case.lengths))
        self._tokens = rng.integers(0, VOCABULARY, n_rows, np.int32)
        self._inputs = {
            name: np.asarray(case.draw(rng, (n_rows, value.width)))
            for name, value in case.graph.inputs.items()
        }
        n_pages = n_sequences * -(-context // PAGE_TOKENS)
        self._pages = rng.permutation(n_pages).astype(np.int32).reshape(n_sequences, -1)
        self._windows = {cache.window for cache in case.graph.caches if isinstance(cache, KVCache)}

    def run(self, providers: Sequence[Provider], steps: Steps, threads: int) -> Outcome:
        """`providers` has one for each node."""
        graph = self._case.graph
        caches = {cache: self._unwritten(cache) for cache in graph.caches}
        with closing(Program(lower(graph, providers, self._limits, threads), caches)) as program:
            program.slab[:] = _NAN_BYTE
            rows, results = zip(*(self._step(program, pieces) for pieces in steps), strict=True)
        # Under qemu 7.2's AVX2, NumPy's default sort gives wrong orders.
        order = np.argsort(np.concatenate(rows), kind="stable")
        joined = {name: np.vstack([part[name] for part in results]) for name in graph.results}
        return Outcome({name: values[order] for name, values in joined.items()}, caches)

    def _unwritten(self, cache: CacheSpec) -> NDArray[Any]:
        units = self._pages.size if isinstance(cache, KVCache) else len(self._case.lengths)
        shape = (units, *cache.unit_shape)
        memory = reserve(int(np.prod(shape)) * np.dtype(cache.dtype).itemsize)
        memory[:] = _NAN_BYTE
        return memory.view(cache.dtype).reshape(shape)

    def _step(
        self, program: Program, pieces: Sequence[Piece]
    ) -> tuple[NDArray[np.intp], dict[str, NDArray[Any]]]:
        """Which of the case's rows have results in this step, and those results."""
        rows = np.concatenate([self._first_rows[each.sequence] + each.span for each in pieces])
        is_kept = np.concatenate([np.less(p.span, p.span.stop - p.n_rejected) for p in pieces])
        program.run([self._segment(piece) for piece in pieces])
        if self._case.wanted:
            selected = program.step.selected[: program.step.outputs.count]
            rows, is_kept = rows[selected], is_kept[selected]
        results = {name: values[: len(rows)][is_kept] for name, values in program.results.items()}
        return rows[is_kept], results

    def _segment(self, piece: Piece) -> Segment:
        case, sequence, span = self._case, piece.sequence, piece.span
        first_wanted = max(span.start, case.lengths[sequence] - case.wanted)
        return Segment(
            tokens=self._tokens[self._first_rows[sequence] :][span.start : span.stop],
            start=span.start,
            n_outputs=max(0, span.stop - first_wanted),
            page_tables=dict(self._page_tables(sequence, span)),
            state_slot=(sequence + 1) % len(case.lengths),
            temperature=_TEMPERATURES[sequence % len(_TEMPERATURES)],
            inputs=list(self._input_rows(piece)),
            n_replayed=piece.n_replayed,
            n_tentative=piece.n_tentative,
        )

    def _input_rows(self, piece: Piece) -> Iterator[InputRows]:
        positions = np.asarray(piece.span)
        for name, values in self._inputs.items():
            rows = values[self._first_rows[piece.sequence] + positions]
            rows[len(rows) - piece.n_rejected :] *= -1
            yield InputRows(name, rows)
        for name, values_at in self._case.indices.items():
            yield InputRows(name, values_at(positions))

    def _page_tables(self, sequence: int, span: range) -> Iterator[tuple[int | None, Ints]]:
        """Entries that the step has no business with point far outside the pool."""
        for window in self._windows:
            oldest = max(0, span.start - window + 1) if window else 0
            used = slice(oldest // PAGE_TOKENS, span[-1] // PAGE_TOKENS + 1)
            table = np.full_like(self._pages[sequence], _NO_PAGE)
            table[used] = self._pages[sequence, used]
            yield window, table
