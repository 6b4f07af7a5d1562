"""Chooses a token from a row of results.

The order is penalties and biases, the grammar's mask, temperature, top-k, top-p and min-p. The
step's candidates settle most draws exactly; only the others pass over the vocabulary.
"""

import contextlib
import math
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skainet.engine.job import Results
from skainet.engine.options import SamplingOptions
from skainet.engine.sampling.draws import uniforms
from skainet.engine.sampling.penalties import Penalties
from skainet.engine.sampling.vocabulary_scores import BLOCK, VocabularyScores
from skainet.errors import ArgumentError
from skainet.tensors import Floats, Ints

_COLDEST = 1e-5
_NEGLIGIBLE = 1e-9
_GREEDY_CONFIDENCE = 0.7  # the temperature at which a draft's odds best foretell a greedy choice


class Guess(NamedTuple):
    """The token that a sampler would choose from a draft's logits, and the likeliest other."""

    token: int
    confidence: float
    """Its probability by those logits."""
    runner_up: int
    runner_up_confidence: float


class Sampler:
    """Samples the tokens of one generation."""

    def __init__(
        self, options: SamplingOptions, prompt: Iterable[int], scores: VocabularyScores
    ) -> None:
        is_greedy = options.temperature < _COLDEST or options.top_k == 1 or not options.top_p
        self.temperature = 0.0 if is_greedy else options.temperature
        self._top_k = options.top_k if options.top_k < scores.n_vocab else 0
        self._top_p, self._min_p = options.top_p, options.min_p
        self._seed = int.from_bytes(os.urandom(8)) if options.seed is None else options.seed
        self._penalties = Penalties(options, prompt) if Penalties.are_set(options) else None
        self._scores = scores

    def count(self, token: int) -> None:
        """Count a token of the output towards the penalties."""
        if self._penalties:
            self._penalties.count(token)

    def choose(self, results: Results, row: int, position: int, mask: bytes | None = None) -> int:
        """Sample the output token at `position`. This changes no state; `count` does."""
        draws = uniforms(self._seed, position)
        if mask is not None or self._may_penalties_matter(results, row):
            return self._from_vocabulary(results["logits"][row], mask, draws)
        if not self.temperature:
            return int(results["top_ids"].item(row, 0))
        return self._from_candidates(results, row, draws)

    def guess(self, ids: Ints, logits: Floats, position: int) -> Guess | None:
        """Predict `choose` from a draft's best logits, with the random numbers that it will use.

        None if they are not finite, or if this model lacks their tokens.
        """
        tokens, falling, n_vocab = ids.tolist(), logits.tolist(), self._scores.n_vocab
        if max(tokens) >= n_vocab:  # the draft's vocabulary is longer
            tokens, falling = ids[ids < n_vocab].tolist(), logits[ids < n_vocab].tolist()
        if len(falling) < 2 or not math.isfinite(sum(falling)):
            return None
        weights, draws, index = self._weights(falling), uniforms(self._seed, position), 0
        if self._penalties or self._top_k > len(tokens):
            row = np.full(n_vocab, -np.inf, np.float32)
            row[tokens] = falling
            with contextlib.suppress(ArgumentError):  # logit_bias rules them all out
                index = tokens.index(self._from_vocabulary(row, None, draws))
        elif self.temperature:
            is_filtered = self._top_k or self._top_p < 1 or self._min_p
            if not (is_filtered or self._are_others_negligible(weights)):
                next(draws)  # that one decides between the candidates and all other tokens
            kept = weights[: self._top_k or None]
            index = self._draw_sorted(kept, sum(kept), draws)
        other, total = int(not index), sum(weights)
        return Guess(tokens[index], weights[index] / total, tokens[other], weights[other] / total)

    def _may_penalties_matter(self, results: Results, row: int) -> bool:
        """They do not if the draw is among a number of the best tokens, and those stay the best."""
        if not self._penalties:
            return False
        ids, n_best = results["top_ids"][row], self._top_k if self.temperature else 1
        is_among_best = 0 < n_best <= len(ids)
        return not (is_among_best and self._penalties.only_lower_others(ids[:n_best].tolist()))

    def _are_others_negligible(self, weights: list[float]) -> bool:
        return weights[-1] * (self._scores.n_vocab - len(weights)) < _NEGLIGIBLE

    def _weights(self, falling_logits: list[float]) -> list[float]:
        """Softmax weights, as a list: a step evicts NumPy's code, so arrays take twice as long."""
        best, temperature = falling_logits[0], self.temperature or _GREEDY_CONFIDENCE
        return [math.exp((logit - best) / temperature) for logit in falling_logits]

    def _from_candidates(self, results: Results, row: int, draws: Iterator[float]) -> int:
        ids, logits = results["top_ids"][row], results["top_logits"][row].tolist()
        weights = self._weights(logits[: self._top_k or None])
        if 0 < self._top_k <= len(ids) or self._are_others_negligible(weights):
            return int(ids[self._draw_sorted(weights, sum(weights), draws)])
        if self._top_k:  # the mass of the top k is not known
            return self._from_vocabulary(results["logits"][row], None, draws)
        total = math.exp(results["totals"].item(row, 1) - logits[0] / self.temperature)
        share = sum(weights) / total
        if share >= self._top_p or weights[-1] < self._min_p:  # a filter drops all the others
            return int(ids[self._draw_sorted(weights, total, draws)])
        if self._min_p:  # the mass that passes it is not known
            return self._from_vocabulary(results["logits"][row], None, draws)
        if next(draws) < share:
            return int(ids[self._draw_sorted(weights, math.inf, draws)])
        return self._from_vocabulary(results["logits"][row], None, draws, not_first=ids)

    def _draw_sorted(self, weights: list[float], total: float, draws: Iterator[float]) -> int:
        """Draw among falling weights, of which top-p keeps its share of `total`."""
        running = list(accumulate(weights))
        if self._top_p < 1:
            del running[bisect_left(running, self._top_p * total) + 1 :]
        if self._min_p:
            del running[sum(weight >= self._min_p for weight in weights) :]
        return bisect_right(running, next(draws) * running[-1])

    def _from_vocabulary(
        self,
        logits: NDArray[np.float32],
        mask: bytes | None,
        draws: Iterator[float],
        not_first: NDArray[np.int32] | None = None,
    ) -> int:
        scores = self._scores
        scores.load(logits, mask)
        if self._penalties:
            self._penalties.apply(scores.values)
        best = int(scores.values.argmax())
        if scores.values[best] == -np.inf:
            raise ArgumentError("logit_bias rules out every token that could come next.")
        if not self.temperature:
            return best
        if 0 < self._top_k <= BLOCK:
            ids = scores.largest(self._top_k)
            weights = self._weights(scores.values[ids].tolist())
            return int(ids[self._draw_sorted(weights, sum(weights), draws)])
        scores.weigh(float(scores.values[best]), self.temperature, self._top_k)
        return scores.draw(draws, self._top_p, self._min_p, not_first)
