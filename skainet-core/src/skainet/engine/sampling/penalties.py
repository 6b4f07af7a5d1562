"""Changes to single logits: the caller's biases, and penalties on tokens that have been seen."""

from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from skainet.engine.options import SamplingOptions


class Penalties:
    """The repetition penalty counts the prompt too; presence and frequency only the output."""

    def __init__(self, settings: SamplingOptions, prompt: Iterable[int]) -> None:
        self._settings = settings
        self._biased = np.array(list(settings.logit_bias), np.intp)
        self._biases = np.array(list(settings.logit_bias.values()), np.float32)
        self._seen = array("i", set(prompt) if settings.repetition_penalty != 1 else ())
        self._counts = array("f", [0]) * len(self._seen)
        self._index_of = {token: index for index, token in enumerate(self._seen)}

    @staticmethod
    def are_set(settings: SamplingOptions) -> bool:
        return bool(
            settings.logit_bias
            or settings.repetition_penalty != 1
            or settings.presence_penalty
            or settings.frequency_penalty
        )

    def count(self, token: int) -> None:
        index = self._index_of.setdefault(token, len(self._seen))
        if index == len(self._seen):
            self._seen.append(token)
            self._counts.append(0)
        self._counts[index] += 1

    def apply(self, logits: NDArray[np.float32]) -> None:
        settings = self._settings
        seen, counts = np.array(self._seen, np.intp), np.array(self._counts, np.float32)
        values = logits[seen]
        if (penalty := settings.repetition_penalty) != 1:
            values = np.where(values > 0, values / penalty, values * penalty)
        values -= counts * settings.frequency_penalty + np.sign(counts) * settings.presence_penalty
        logits[seen] = values
        logits[self._biased] += self._biases
