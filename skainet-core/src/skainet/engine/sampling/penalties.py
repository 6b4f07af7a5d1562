"""Changes to single logits: the caller's biases, and penalties on tokens that have been seen."""

from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from skainet.engine.options import SamplingOptions


class Penalties:
    """Applies one generation's biases and penalties to a row of logits.

    The repetition penalty counts the prompt too; presence and frequency count only the output.
    """

    def __init__(self, options: SamplingOptions, prompt: Iterable[int]) -> None:
        self._options = options
        biases = {**options.logit_bias, **dict.fromkeys(options.suppress_tokens, -np.inf)}
        self._biased = np.array(list(biases), np.intp)
        self._biases = np.array(list(biases.values()), np.float32)
        self._seen = array("i", set(prompt) if options.repetition_penalty != 1 else ())
        self._counts = array("f", [0]) * len(self._seen)
        self._index_of = {token: index for index, token in enumerate(self._seen)}
        only_lowers = not _has_penalties(options) and max(biases.values(), default=0) <= 0
        self._lowered = frozenset(biases) if only_lowers else None

    @staticmethod
    def are_set(options: SamplingOptions) -> bool:
        return bool(options.logit_bias or options.suppress_tokens or _has_penalties(options))

    def only_lower_others(self, tokens: Iterable[int]) -> bool:
        """Whether the logits of these tokens stay as they are, and no other one rises."""
        return self._lowered is not None and self._lowered.isdisjoint(tokens)

    def count(self, token: int) -> None:
        index = self._index_of.setdefault(token, len(self._seen))
        if index == len(self._seen):
            self._seen.append(token)
            self._counts.append(0)
        self._counts[index] += 1

    def apply(self, logits: NDArray[np.float32]) -> None:
        options = self._options
        seen, counts = np.array(self._seen, np.intp), np.array(self._counts, np.float32)
        values = logits[seen]
        if (penalty := options.repetition_penalty) != 1:
            values = np.where(values > 0, values / penalty, values * penalty)
        values -= counts * options.frequency_penalty + np.sign(counts) * options.presence_penalty
        logits[seen] = values
        logits[self._biased] += self._biases


def _has_penalties(options: SamplingOptions) -> bool:
    return bool(
        options.repetition_penalty != 1 or options.presence_penalty or options.frequency_penalty
    )
