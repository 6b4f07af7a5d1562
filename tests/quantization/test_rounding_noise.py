"""What rounding a matrix's activations is expected to cost."""

import numpy as np
import pytest

from skainet.quantization.statistics import Statistics


@pytest.mark.parametrize("block", [32, 256])
def test_the_noise_is_that_of_really_rounding_beside_an_outlier(block):
    x = np.random.default_rng(0).standard_normal((2000, 512))
    x[:, 70] += 60
    blocks = x.reshape(len(x), -1, block)
    steps = np.abs(blocks).max(-1, keepdims=True) / 127
    measured = np.square(np.rint(blocks / steps) * steps - blocks).mean((0, 2))
    statistics = Statistics(np.square(x).sum(0, keepdims=True), np.array([len(x)]))
    assert statistics.rounding_noise(block)[::block] == pytest.approx(measured, rel=0.5)
