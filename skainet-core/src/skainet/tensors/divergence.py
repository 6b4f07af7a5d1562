"""How far one model's predictions are from another's."""

import numpy as np

from skainet.tensors.packed import Floats


def log_softmax(logits: Floats) -> Floats:
    """Log-probabilities along the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return np.asarray(shifted)


@np.errstate(invalid="ignore")
def kl_divergence(expected: Floats, actual: Floats) -> Floats:
    """KL(expected || actual) in nats, for each row of two arrays of log-probabilities."""
    probabilities = np.exp(expected)
    terms = probabilities * (expected - actual)
    return np.asarray(np.maximum(terms.sum(-1, where=probabilities != 0), 0))
