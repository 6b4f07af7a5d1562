"""Sampling from a whole row of logits in a few vector passes, without sorting it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from skainet.engine.sampling.draws import draw_index
from skainet.tensors import Ints

BLOCK = 256
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_BIAS_OF_MASK_BYTE = np.where(_BITS, 0, -np.inf).astype(np.float32)


class VocabularyScores:
    """A scratch row of logits, padded to whole blocks with -inf. A model's samplers share it."""

    def __init__(self, n_vocab: int) -> None:
        self.n_vocab = n_vocab
        self.values = np.empty(-(-n_vocab // BLOCK) * BLOCK, np.float32)
        self._blocks = self.values.reshape(-1, BLOCK)
        self._spare = np.empty_like(self.values)

    def load(self, logits: NDArray[np.float32], mask: bytes | None) -> None:
        """Copy a row of logits. `mask` has a bit for each token, lowest first: 1 allows it."""
        n_vocab = self.n_vocab
        self.values[n_vocab:] = -np.inf
        if mask is None:
            self.values[:n_vocab] = logits
            return
        octets = np.frombuffer(mask, np.uint8, -(-n_vocab // 8))
        biases = self._spare.reshape(-1, 8)[: len(octets)]
        _BIAS_OF_MASK_BYTE.take(octets, axis=0, out=biases, mode="clip")
        np.add(logits, self._spare[:n_vocab], out=self.values[:n_vocab])

    def largest(self, count: int) -> NDArray[np.intp]:
        """The ids of up to `count` (at most BLOCK) allowed tokens, the best first."""
        # The maxima of `count` columns are that many scores, so none below them can be needed.
        bound = np.sort(self._blocks.max(axis=0))[-count]
        ids = np.flatnonzero(self.values >= max(bound, np.finfo(np.float32).min))
        return ids[np.argsort(-self.values[ids], kind="stable")[:count]]

    def weigh(self, best: float, temperature: float, top_k: int) -> None:
        """Turn scores into weights, of which the largest is 1."""
        values = self.values
        values -= best
        with np.errstate(over="ignore"):
            values *= 1 / temperature
        np.exp(values, out=values)
        if top_k:
            self._spare[:] = values
            self._spare.partition(-top_k)
            values *= values >= self._spare[-top_k]

    def draw(
        self, uniforms: Iterator[float], top_p: float, min_p: float, not_first: Ints | None
    ) -> int:
        """Draw from the weights that pass both filters, by rejection.

        A token passes top-p if the tokens that outweigh it hold less than `top_p` of the mass.
        One that fails takes all lighter ones with it, so few rounds are needed. The first round
        leaves out `not_first`, which the caller has already drawn against.
        """
        weights = self.values
        nucleus = top_p * float(weights.sum()) if top_p < 1 else np.inf
        if min_p:
            weights *= weights >= min_p
        token = (
            self._draw_once(uniforms) if not_first is None else self._draw_but(uniforms, not_first)
        )
        while top_p < 1:
            np.multiply(weights, weights > weights[token], out=self._spare)
            if self._spare.sum() <= nucleus:
                break
            weights[:] = self._spare
            token = self._draw_once(uniforms)
        return token

    def _draw_once(self, uniforms: Iterator[float]) -> int:
        block = draw_index(self._blocks.sum(axis=1), next(uniforms))
        return block * BLOCK + draw_index(self._blocks[block], next(uniforms))

    def _draw_but(self, uniforms: Iterator[float], ids: Ints) -> int:
        saved = self.values[ids]
        self.values[ids] = 0
        token = self._draw_once(uniforms) if self.values.max() else int(ids[0])
        self.values[ids] = saved
        return token
