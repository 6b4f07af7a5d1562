"""Softmax along the last axis. The largest value is taken out first, so that none overflows."""

import numpy as np

from skainet.tensors import Floats


def softmax(x: Floats) -> Floats:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def log_sum_exp(x: Floats) -> Floats:
    """The logarithm of softmax's denominator, as a last axis of length 1."""
    largest = x.max(axis=-1, keepdims=True)
    return np.asarray(largest + np.log(np.exp(x - largest).sum(axis=-1, keepdims=True)))
