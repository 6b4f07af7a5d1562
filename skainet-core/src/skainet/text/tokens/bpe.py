"""Byte-pair encoding: a word's characters are merged, best pair first, until none can be.

This serves GGUF files. The `tokenizers` library is faster, but needs several times the time
and the memory to load Llama 3's vocabulary, which would decide our start-up time and our footprint.
"""

import sys
import time
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from skainet.formats.vocabulary import TokenType, Vocabulary

Rank = Callable[[str, str], int]
"""The merge rank of two adjacent pieces, lowest first, or NEVER."""

NEVER = sys.maxsize
_WINDOW = 48  # characters merged at a time; finding the best pair is linear in their number
_RANK_CACHE_SIZE = 1 << 16
_GIL_SECONDS = 0.001


def ranking(vocabulary: Vocabulary) -> Rank:
    """Ranks pairs by the vocabulary's merges or scores. No merge makes a control token."""
    ids = vocabulary.ids
    is_text = np.isin(vocabulary.token_types, (TokenType.NORMAL, TokenType.USER_DEFINED))
    if vocabulary.merges is None:
        assert vocabulary.scores is not None
        places = np.unique(-vocabulary.scores, return_inverse=True)[1].astype(np.int64)
        by_token = np.where(is_text, places, NEVER).data

        def rank_by_score(left: str, right: str) -> int:
            token = ids.get(left + right)
            return NEVER if token is None else by_token[token]

        return rank_by_score

    tokens, cuts = vocabulary.merges.T
    unsorted = np.where(is_text[tokens], tokens.astype(np.int64) << 32 | cuts, -1)
    order = np.argsort(unsorted, kind="stable")
    keys, ranks = np.append(unsorted[order], NEVER).data, order.astype(np.int32).data

    def rank_by_merge(left: str, right: str) -> int:
        token = ids.get(left + right)
        if token is None:
            return NEVER
        key = token << 32 | len(left)
        at = bisect_left(keys, key)
        return ranks[at] if keys[at] == key else NEVER

    return rank_by_merge


class Merger:
    """Merges the words of one text, with a cache of ranks and of merged windows."""

    def __init__(self, rank: Rank) -> None:
        cached_rank = lru_cache(_RANK_CACHE_SIZE)(rank)
        self._merge = _sharing_the_gil(partial(_merge, rank=cached_rank))
        self._merge_window = lru_cache(_WINDOW)(self._merge)

    def pieces(self, word: str) -> list[str]:
        """The tokens of a word of any length, in linear time.

        Each window is merged together with the last few pieces before it. If the first of those
        comes out unchanged, then no merge of the whole word would cross its left edge either.
        """
        pieces = self._merge(word[:_WINDOW])
        for start in range(_WINDOW, len(word), _WINDOW):
            window, overlap = word[start : start + _WINDOW], 2
            while True:
                merged = self._merge_window("".join(pieces[-overlap:]) + window)
                if overlap >= len(pieces) or merged[0] == pieces[-overlap]:
                    break
                overlap *= 2
            pieces[-overlap:] = merged
        return pieces


def _sharing_the_gil(merge: Callable[[str], list[str]]) -> Callable[[str], list[str]]:
    """Pause now and then, or the stepper would wait 5 ms for the GIL after each of its steps."""
    due = time.perf_counter() + _GIL_SECONDS

    def merge_and_pause(word: str) -> list[str]:
        nonlocal due
        if time.perf_counter() > due:
            time.sleep(0)
            due = time.perf_counter() + _GIL_SECONDS
        return merge(word)

    return merge_and_pause


def _merge(word: str, rank: Rank) -> list[str]:
    pieces = list(word)
    ranks = list(map(rank, word, word[1:]))
    while ranks and (best := min(ranks)) != NEVER:
        at = ranks.index(best)
        piece = pieces[at] = pieces[at] + pieces.pop(at + 1)
        del ranks[at]
        if at:
            ranks[at - 1] = rank(pieces[at - 1], piece)
        if at < len(ranks):
            ranks[at] = rank(piece, pieces[at + 1])
    return pieces
