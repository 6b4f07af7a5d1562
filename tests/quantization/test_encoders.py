import gguf
import numpy as np
import pytest

import skainet
from skainet.backends import Quantizer, Weighting
from skainet.backends.packing import Packer, trials_for
from skainet.tensors import F32, PackedTensor, encoding_named
from skainet.tensors.grids import GRIDS
from skainet_backend_native.provider import NativeProvider, usable_builds

NAMES = [encoding.name for encoding in GRIDS]
# Of Gaussian weights, the error that llama-quantize leaves without an importance matrix.
PEER_ERRORS = {
    "Q2_K": 0.2970, "Q3_K": 0.1506, "Q4_K": 0.0714, "Q5_K": 0.0361, "Q6_K": 0.0178,
    "IQ4_NL": 0.0760, "IQ4_XS": 0.0766, "Q4_0": 0.0859, "Q4_1": 0.0782, "Q5_0": 0.0427,
    "Q5_1": 0.0379, "Q8_0": 0.00535,
}  # fmt: skip


def decoded(data, name):
    return gguf.dequantize(data, gguf.GGMLQuantizationType[name])


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def activations(rows, columns):
    """Correlated columns of very different sizes."""
    x = gaussian(rows, 24, seed=1) @ gaussian(24, columns, seed=2) / 4 + gaussian(rows, columns) / 2
    return x * np.exp(gaussian(columns, seed=3))


def with_feedback(quantizer, x):
    plain = Weighting.of(np.ones(x.shape[1]))
    n_spans, span = plain.order.shape
    order = np.argsort(-np.square(x).sum(0).reshape(n_spans, span)).astype(np.int32)
    columns = (order + span * np.arange(n_spans)[:, None]).ravel()
    lower = np.zeros((n_spans, span * (span + 1) // 2), np.float32)
    quantizer.add_moments(np.ascontiguousarray(x[:, columns]), lower)
    moments = np.zeros((n_spans, span, span), np.float32)
    moments[:, *np.tril_indices(span)] = lower
    moments = np.tril(moments) + np.tril(moments, -1).swapaxes(1, 2)
    quantizer.factor(moments)
    importance = np.empty(x.shape[1], np.float32)
    importance[columns] = moments.diagonal(0, 1, 2).ravel()
    return Weighting(importance, order, moments)


def encode(quantizer, values, name, weighting):
    grid = GRIDS[encoding_named(name)]
    out = np.empty((len(values), grid.encoding.row_bytes(values.shape[1])), np.uint8)
    trials = trials_for(grid, thorough=True)
    return out, quantizer.encode(values.view(np.uint8), F32, grid, trials, weighting, out)


@pytest.mark.parametrize("name", NAMES)
def test_gguf_decodes_each_encoding_with_no_more_error_than_llama_cpp_leaves(name):
    values = gaussian(301, 512) / 50
    packed = Packer().packed(PackedTensor.from_array(values), encoding_named(name))
    error = np.linalg.norm(decoded(packed.data, name) - values) / np.linalg.norm(values)
    assert 0.85 * PEER_ERRORS[name] < error < 1.015 * PEER_ERRORS[name]


@pytest.mark.parametrize("name", NAMES)
def test_each_build_agrees_with_the_reference_and_knows_its_error(name):
    columns = 256 if encoding_named(name).block_size > 32 else 288
    values, x = gaussian(19, columns) / 50, activations(1000, columns)
    weighting = with_feedback(Quantizer(), x)
    expected, expected_error = encode(Quantizer(), values, name, weighting)
    for build in usable_builds():
        quantizer = NativeProvider(build).quantizer(2)
        own = with_feedback(quantizer, x)
        np.testing.assert_allclose(own.importance, weighting.importance, rtol=1e-3)
        np.testing.assert_allclose(np.triu(own.feedback), np.triu(weighting.feedback), 0.01, 0.01)
        data, error = encode(quantizer, values, name, weighting)
        same = decoded(data, name) == decoded(expected, name)
        assert same.all(axis=1).mean() > 0.8  # one near tie between trials changes a row
        assert error == pytest.approx(expected_error, rel=0.02)
    if name != "Q8_0":  # which takes no feedback
        span = weighting.order.shape[1]
        misses = np.split(decoded(data, name) - values, columns // span, axis=1)
        parts = zip(np.split(x, len(misses), axis=1), misses, strict=True)
        assert sum(np.square(a @ b.T).sum() for a, b in parts) == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize("name", ["Q4_0", "Q4_K", "Q3_K", "IQ4_XS"])
def test_importance_and_feedback_each_lower_the_error_of_the_products(name):
    values, x = gaussian(64, 512) / 50, activations(1500, 512)
    quantizer, unseen = NativeProvider().quantizer(1), x[1000:]
    weightings = (
        Weighting.of(np.ones(512)),
        Weighting.of(np.square(x[:1000]).sum(0)),
        with_feedback(quantizer, x[:1000]),
    )
    results = (decoded(encode(quantizer, values, name, each)[0], name) for each in weightings)
    plain, weighted, fed_back = (np.square(unseen @ (each - values).T).sum() for each in results)
    assert weighted < 0.7 * plain
    assert fed_back < 0.7 * weighted


@pytest.mark.parametrize("source", ["F32", "F16", "BF16", "Q5_1"])
def test_q8_0_has_the_bytes_of_ggml(source):
    values = gaussian(70, 96)
    values[0, :32] = np.arange(32) * 4 + 3.5 * (np.arange(32) < 31) + 3 * (np.arange(32) == 31)
    matrix = PackedTensor.from_array(values).encoded(encoding_named(source))
    expected = gguf.quantize(matrix.decode(), gguf.GGMLQuantizationType.Q8_0)
    assert Packer(2).packed(matrix, encoding_named("Q8_0")).data.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", NAMES)
def test_awkward_rows_and_any_thread_count(name):
    values = gaussian(40, 512)
    values[0], values[1], values[2], values[3] = 0, 0.25, -0.25, abs(values[3]) + 3
    values[4, ::97] *= 1000
    values[5] *= 1e-30
    matrix, encoding = PackedTensor.from_array(values), encoding_named(name)
    data = Packer(1).packed(matrix, encoding).data
    assert Packer(3).packed(matrix, encoding).data.tobytes() == data.tobytes()
    errors = np.linalg.norm(decoded(data, name) - values, axis=1)
    assert (errors <= 1.5 * PEER_ERRORS[name] * np.linalg.norm(values, axis=1) + 1e-20).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", NAMES)
def test_values_that_are_not_finite_are_refused(name, bad):
    values = gaussian(3, 256)
    values[2, 77] = bad
    with pytest.raises(skainet.ModelFileError, match="not finite"):
        Packer().encode(PackedTensor.from_array(values), encoding_named(name))
