"""Quantises a model's matrices by a recipe: calibrates, chooses the encodings, and packs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from skainet.architectures.conversion import column_orders
from skainet.architectures.heads.registry import is_head_alone
from skainet.architectures.mixtures import fitting, output_name, role_of
from skainet.architectures.provenance import uncalibrated_row
from skainet.backends import Weighting, registry
from skainet.backends.packing import Packer, is_searched
from skainet.errors import ArgumentError
from skainet.formats import Checkpoint
from skainet.quantization.budget import cheapest_within, stored_bytes
from skainet.quantization.recipe import ImatrixFile, Recipe
from skainet.quantization.source_model import SourceModel, StageProgress
from skainet.quantization.statistics import Statistics
from skainet.tensors import Bytes, Encoding, Ints, PackedTensor

_LADDER = ("Q2_K", "Q3_K", "IQ4_XS", "Q4_K", "IQ4_NL", "Q5_K", "Q5_0", "Q6_K", "Q8_0")
_UNMEASURED = "Q4_K"
"""For a matrix that the model's own steps do not use, such as a prediction head's."""
_ROWS_OF_OLDER_IMATRIX = 1000


class ModelQuantizer:
    """One conversion's matrices, under their GGUF names, and what is learnt about them."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        matrices: Mapping[str, PackedTensor],
        recipe: Recipe,
        threads: int,
        stage: StageProgress,
    ) -> None:
        if is_head_alone(checkpoint) or not registry().available():  # it cannot be run
            recipe = replace(recipe, calibration=False)
        self._checkpoint, self._matrices, self._recipe = checkpoint, matrices, recipe
        self._packer, self._stage = Packer(threads), stage
        self._encodable = {name: m for name, m in matrices.items() if m.shape[-1] % 32 == 0}
        # A matrix is probed in pieces, such as its experts, which all ask for its weightings.
        self._weightings_of = lru_cache(1)(Statistics.weightings)

    def tensors(self, other_bytes: int) -> dict[str, PackedTensor]:
        """The quantised matrices, for a file in which all else takes `other_bytes`.

        The model is calibrated and probed now. A matrix is encoded when its data is first used.
        """
        encodings = self._encodings(other_bytes)
        if any(map(is_searched, encodings.values())):
            self._packer.warn_if_slow()
        return {name: self._packed(name, encoding) for name, encoding in encodings.items()}

    def _encodings(self, other_bytes: int) -> dict[str, Encoding]:
        mixture, size = self._recipe.mixture, self._recipe.size
        usual = mixture.encodings(self._matrices) if mixture else None
        if usual is not None and (size is None or self._bytes(usual) + other_bytes <= size):
            return usual
        assert size is not None
        choices = {name: self._choices(name) for name in self._matrices}
        least = self._bytes({name: each[0] for name, each in choices.items()}) + other_bytes
        if size < least:
            raise ArgumentError(
                f"{self._checkpoint.name} cannot be made as small as {size:,} bytes; the least "
                f"size is {least:,} ({math.ceil(least / 1e5) / 10} MB)."  # rounded up, to be used
            )
        return self._measured(choices, size - other_bytes)

    def _packed(self, name: str, encoding: Encoding) -> PackedTensor:
        matrix = replace(self._matrices[name], name=name)
        if not self._recipe.calibration or encoding == matrix.encoding or not is_searched(encoding):
            return self._packer.packed(matrix, encoding)
        statistics = self._statistics.get(name)

        def read() -> Bytes:
            own = statistics
            if own and (order := self._column_order(name)) is not None:
                own = own.reordered(order)
            source = replace(matrix)  # so that a copy between is not kept
            data, _ = self._packer.encode(source, encoding, self._weighted(name, own))
            row = uncalibrated_row(source)
            data[row] = self._packer.packed(source.rows(row, row + 1), encoding).data
            return data

        return PackedTensor(name, matrix.shape, encoding, read, f"{matrix.encoding} to {encoding}")

    @cached_property
    def _source(self) -> SourceModel:
        return SourceModel(self._checkpoint, self._encodable, self._packer, self._stage)

    @cached_property
    def _statistics(self) -> dict[str, Statistics]:
        source = self._recipe.calibration
        if isinstance(source, ImatrixFile):
            found = _from_imatrix(source, self._encodable)
        elif source:
            found = self._source.statistics(source if isinstance(source, str) else None)
        else:
            found = {}
        return {name: each for name, each in found.items() if each.is_usable}

    @cached_property
    def _column_order(self) -> Callable[[str], Ints | None]:
        if isinstance(self._recipe.calibration, ImatrixFile):  # which was made from a GGUF
            return lambda name: None
        return column_orders(self._checkpoint)

    def _weighted(self, name: str, statistics: Statistics | None) -> Sequence[Weighting]:
        if statistics is None:
            return [Weighting.of(np.ones(self._matrices[name].shape[-1], np.float32))]
        return self._weightings_of(statistics, self._packer.quantizer, role_of(name))

    def _bytes(self, encodings: Mapping[str, Encoding]) -> int:
        return sum(stored_bytes(self._matrices[name], each) for name, each in encodings.items())

    def _choices(self, name: str) -> list[Encoding]:
        """The encodings worth considering for a matrix, smallest first and up to its own."""
        matrix = self._matrices[name]
        if name not in self._source.tensor_names:
            return [fitting(_UNMEASURED, matrix)]
        ladder = dict.fromkeys(fitting(each, matrix) for each in _LADDER)
        own_bytes = stored_bytes(matrix)
        return [*(e for e in ladder if stored_bytes(matrix, e) < own_bytes), matrix.encoding]

    def _measured(
        self, choices: Mapping[str, Sequence[Encoding]], budget: int
    ) -> dict[str, Encoding]:
        statistics = self._statistics
        costs = {name: {each[0]: 0.0} for name, each in choices.items()}
        costs |= self._source.costs(
            {name: each for name, each in choices.items() if len(each) > 1},
            lambda name: self._weighted(name, statistics.get(name)),
            statistics,
        )
        return cheapest_within(budget, self._matrices, costs)


def _from_imatrix(file: ImatrixFile, matrices: Mapping[str, PackedTensor]) -> dict[str, Statistics]:
    found = {}
    for name, (squares, counts) in file.sums.items():
        own = output_name(matrices) if name == "output.weight" else name
        if (matrix := matrices.get(own)) is None:
            continue
        n_experts, columns = matrix.n_rows // matrix.shape[-2], matrix.shape[-1]
        if counts is None:
            counts = np.full(n_experts, _ROWS_OF_OLDER_IMATRIX, np.float32)
        if (len(counts), len(squares)) != (n_experts, n_experts * columns):
            raise ArgumentError(
                f"{file.path} was made for another model: it has {len(squares)} values for "
                f"{own}, which takes {n_experts * columns}."
            )
        found[own] = Statistics(squares.reshape(n_experts, columns), counts)
    if matrices and not found:
        raise ArgumentError(
            f"{file.path} was made for another model: it names none of its matrices."
        )
    return found
