"""The model that is being quantised, as something to run: to calibrate it, and to probe it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice

import numpy as np

from skainet.architectures.loading import describe_recoded
from skainet.backends import Weighting
from skainet.backends.packing import Packer
from skainet.errors import ArgumentError, SkainetError
from skainet.formats import Checkpoint
from skainet.graph import Graph
from skainet.quantization.calibration import calibrate, can_generate
from skainet.quantization.openings import openings
from skainet.quantization.sensitivity import Costs, Prober, probe_groups
from skainet.quantization.statistics import Statistics
from skainet.tensors import Encoding, PackedTensor
from skainet.text import Tokenizer

N_SEQUENCES, SEQUENCE_TOKENS = 64, 128
"""The text that a model writes for itself."""
_TOKENS_PER_COLUMN = 16
"""A very narrow model needs less."""
_TEXT_WINDOW = 512
_MOST_WINDOWS = 128
"""Of a longer text, this many windows are read, evenly spread."""
_PIECE = 8192
"""Characters. No more of a text is tokenized than this for each window."""
_PROBE_SEQUENCES, _PROBE_TOKENS = 2, 64

StageProgress = Callable[
    [str, int, str], contextlib.AbstractContextManager[Callable[[int], object]]
]
"""Shows a stage's progress: given its name, its total and its unit, yields what advances it."""


class SourceModel:
    """Runs the unquantised model. Nothing is built or run until it is needed."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        matrices: Mapping[str, PackedTensor],
        packer: Packer,
        stage: StageProgress,
    ) -> None:
        self._checkpoint, self._packer, self._stage = checkpoint, packer, stage
        self._matrices = matrices
        self._description = describe_recoded(checkpoint, lambda name, m: replace(m, name=name))
        self._sequences: list[list[int]] = []

    @cached_property
    def graph(self) -> Graph:
        """The model's graph, whose matrices have their GGUF names."""
        return self._description.graph(self._within_context(_TEXT_WINDOW))

    @cached_property
    def tensor_names(self) -> frozenset[str]:
        return frozenset(tensor.name for tensor in self.graph.tensors)

    def statistics(self, text: str | None, n_sequences: int | None = None) -> dict[str, Statistics]:
        """Calibrate on a text, and if that is absent or very short, on what the model writes.

        The statistics of a few tokens are worse than none, and leave nothing to probe on.
        """
        self._sequences, generate_to = self._windows(text) if text else [], 0
        if sum(map(len, self._sequences)) < SEQUENCE_TOKENS:
            generate_to = self._within_context(SEQUENCE_TOKENS) if can_generate(self.graph) else 0
            self._sequences += self._openings(n_sequences or self._n_sequences(generate_to))
        total = sum(max(generate_to, len(each)) for each in self._sequences)
        with self._stage("Calibrating", total, "token") as advance:
            return calibrate(
                self.graph,
                self._matrices,
                self._sequences,
                generate_to=generate_to,
                eos_ids=self._tokenizer.eos_ids if self._tokenizer else (),
                packer=self._packer,
                advance=advance,
            )

    def costs(
        self,
        choices: Mapping[str, Sequence[Encoding]],
        weightings: Callable[[str], Sequence[Weighting]],
        statistics: Mapping[str, Statistics],
    ) -> dict[str, Costs]:
        """What each matrix would cost in each of its choices, on a little of the latest text."""
        if not self._sequences:
            self.statistics(None, _PROBE_SEQUENCES)
        groups = probe_groups(choices)
        costs: dict[str, Costs] = {}
        with self._stage("Measuring", len(groups), "probe") as advance:
            prober = Prober(
                self.graph, list(self._probe_text()), self._packer, weightings, statistics
            )
            for group in groups:
                costs |= prober.costs({name: choices[name] for name in group})
                advance(1)
        return costs

    def _n_sequences(self, length: int) -> int:
        widest = max((matrix.shape[-1] for matrix in self._matrices.values()), default=1)
        return min(N_SEQUENCES, -(-widest * _TOKENS_PER_COLUMN // (length or 1)))

    def _probe_text(self) -> Iterator[list[int]]:
        wanted = _PROBE_SEQUENCES * _PROBE_TOKENS
        for sequence in self._sequences:
            if wanted > 0:
                yield (part := sequence[:_PROBE_TOKENS])
                wanted -= len(part)

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        with contextlib.suppress(SkainetError):  # a GGUF need not have one that we can read
            return Tokenizer(self._checkpoint.read_vocabulary())
        return None

    def _within_context(self, length: int) -> int:
        return min(length, self._description.default_context)

    def _embedded(self, ids: list[int]) -> list[int]:
        """The ids that have an embedding, which a picture's marker may lack."""
        return [token for token in ids if token < self._description.n_vocab]

    def _openings(self, count: int) -> list[list[int]]:
        known = openings(self._tokenizer) if self._tokenizer else []
        known = list(filter(None, map(self._embedded, known)))
        if not known:
            rng = np.random.default_rng(0)
            known = rng.integers(self._description.n_vocab, size=(count, 8)).tolist()
        longest = self._within_context(SEQUENCE_TOKENS)
        # A template's long preamble must leave room for the model to write.
        return [
            ids[:1] + ids[1:][-(longest // 2) :] if len(ids) > longest // 2 else ids[:]
            for ids in islice(cycle(known), count)
        ]

    def _windows(self, text: str) -> list[list[int]]:
        tokenizer = self._tokenizer or Tokenizer(self._checkpoint.read_vocabulary())  # or say why
        pieces = (text[at : at + _PIECE] for at in _spread(range(0, len(text), _PIECE)))
        ids = self._embedded(tokenizer.encode("".join(pieces), add_bos=False, special=True))
        first = tokenizer.with_bos([]) if tokenizer.vocabulary.add_bos else []
        size = max(1, self._within_context(_TEXT_WINDOW) - len(first))
        if not ids:
            raise ArgumentError("The calibration text has no tokens of this model.")
        return [first + ids[start : start + size] for start in _spread(range(0, len(ids), size))]


def _spread(starts: range) -> list[int]:
    kept = min(len(starts), _MOST_WINDOWS)
    return [starts[index * len(starts) // kept] for index in range(kept)]
