"""What a sequence with a recurrent state can resume from, around a step with a draft."""

import numpy as np
import pytest

from skainet.graph import StateCache
from skainet.runtime.caches.manager import CacheManager, Match
from skainet.runtime.caches.prefixes import PrefixKey


def step(caches, sequence, tokens, n_tentative, most):
    assert caches.reserve(sequence, len(tokens))
    segment = sequence.segment(tokens, 0, 0.0, n_tentative)
    caches.commit(sequence, segment, most, is_crowded=False)
    return segment


@pytest.fixture
def caches():
    spec = StateCache("state", (2, 2), 1)
    return CacheManager({spec: np.zeros((4, *spec.unit_shape), spec.dtype)}, 1 << 20)


def test_accepted_tokens_are_replayed_by_whoever_goes_on(caches):
    first = caches.open(PrefixKey(), Match())
    step(caches, first, [1, 2, 3], 0, 3)
    step(caches, first, [4, 5, 6, 7, 8], 4, 7)
    assert [first.reusable(n) for n in range(3, 9)] == [0, 4, 5, 6, 7, 7]
    second = caches.open(PrefixKey(), Match(first, 6))
    assert step(caches, second, [9], 0, 7).n_replayed == 2
    assert step(caches, first, [9], 0, 8).n_replayed == 3
    assert step(caches, first, [9], 0, 9).n_replayed == 0


def test_a_job_that_ends_without_a_token_keeps_the_row_that_its_state_has(caches):
    sequence = caches.open(PrefixKey(), Match())
    step(caches, sequence, [1, 2, 3], 0, 3)
    step(caches, sequence, [4, 5, 6], 2, 3)
    assert (list(sequence.tokens), sequence.n_tentative) == ([1, 2, 3, 4], 0)
