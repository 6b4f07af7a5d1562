"""Predicts with a model's own head or assistant, from the model's hidden state and caches."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skainet.architectures.description import Clusters
from skainet.engine.generation import Generation
from skainet.engine.job import Job, Results, Work
from skainet.graph import ops
from skainet.graph.inputs import POSITIONS
from skainet.graph.shortlist import Shortlist
from skainet.runtime.caches.manager import CacheManager
from skainet.runtime.caches.sequences import CachedSequence
from skainet.runtime.program import InputRows, Program, Segment
from skainet.tensors import Floats


class _Origin(NamedTuple):
    """What a prediction starts from."""

    sequence: CachedSequence
    position: int
    """Of the token that the head reads."""
    hidden: Floats
    """(1, width): the state at the position before."""


class PredictionHead:
    """A `Predictor` that has no sequences of its own, and so no prefill.

    A head with keys and values writes those of its guesses into the job's pages, where the
    model's next step replaces them. An assistant only reads, and stays at one position.
    """

    def __init__(
        self,
        program: Program,
        main_results: Results,
        caches: CacheManager,
        clusters: Clusters | None,
    ) -> None:
        graph = program.lowered.graph
        self._program, self._caches, self._clusters = program, caches, clusters
        self._main_hidden = main_results["hidden"]
        self._writes = any(isinstance(n.op, ops.Attention) and n.inputs[1:] for n in graph.nodes)
        self._origins: dict[Job, _Origin] = {}
        self._next: dict[Job, _Origin] = {}  # for the jobs of the latest prediction
        self.results: Results = program.results
        self.shortlist = Shortlist.of(graph)

    def follow(self, step: Sequence[Work]) -> None:
        """Keep the hidden state from which each job's latest token was chosen."""
        end_row, sequences = 0, dict[Job, CachedSequence | None]()
        for work in step:
            job, end_row = work.job, end_row + work.n_results
            if work.is_fork and not work.is_taken:
                continue
            sequence = sequences.setdefault(job, work.sequence)  # a fork hands its pages to this
            position = len(job.tokens) - 1
            n_after = work.segment.start + len(work.segment.tokens) - position
            if sequence is not None and 0 <= n_after < work.n_results:
                hidden = self._main_hidden[end_row - n_after - 1, None].copy()
                self._origins[job] = _Origin(sequence, position, hidden)
            else:  # within its prompt, perhaps in a new sequence after preemption
                self._origins.pop(job, None)

    def backlog(self, job: Generation) -> int:
        return 1

    def n_skipped(self, job: Generation) -> int:
        return 0

    def read_skipped(self, job: Generation) -> None:
        """Do nothing: the model has read them."""

    def start(self, jobs: Sequence[Generation]) -> Sequence[Generation]:
        latest = {job: job.tokens[-1] for job in jobs if job in self._origins}
        return self._predict(latest, self._origins)

    def extend(self, guesses: Mapping[Generation, int]) -> Sequence[Generation]:
        return self._predict(guesses, self._next)

    def release(self, job: Job) -> None:
        self._origins.pop(job, None)
        self._next.pop(job, None)

    def clear_cache(self) -> None:
        """Do nothing: the caches are the model's."""

    def _predict(
        self, tokens: Mapping[Generation, int], origins: Mapping[Job, _Origin]
    ) -> list[Generation]:
        jobs = [job for job in tokens if self._reserve(origins[job])]
        segments = [self._segment(job, tokens[job], origins[job]) for job in jobs]
        if not (jobs and self._program.run(segments)):
            return []
        hidden = self.results["hidden"][: len(jobs), None].copy()
        self._next = {
            job: _Origin(origins[job].sequence, origins[job].position + self._writes, state)
            for job, state in zip(jobs, hidden, strict=True)
        }
        if self._clusters:
            self._name_tokens(self._clusters, len(jobs))
        return jobs

    def _reserve(self, origin: _Origin) -> bool:
        n_rows = origin.position + 1 - len(origin.sequence)
        return not self._writes or self._caches.reserve(origin.sequence, n_rows)

    def _segment(self, job: Job, token: int, origin: _Origin) -> Segment:
        sequence, position, hidden = origin
        if self._writes:  # after a picture, RoPE's positions are not the cache's
            row, given = position, job.prompt.positions(position, position + 1)
        else:
            row, given = position - 1, np.array([position], np.int32)
        inputs = [InputRows("hidden", hidden)]
        if given is not None:
            inputs.append(InputRows(POSITIONS.name, given))
        return Segment([token], row, 1, sequence.page_tables, inputs=inputs)

    def _name_tokens(self, clusters: Clusters, n_rows: int) -> None:
        """Turn "top_ids" from places among the chosen clusters' tokens into token ids."""
        places, chosen = self.results["top_ids"][:n_rows], self.results["clusters"]
        cluster, place = np.divmod(places, clusters.tokens.shape[1])
        places[:] = clusters.tokens[np.take_along_axis(chosen[:n_rows], cluster, 1), place]
