"""`skainet.matmul`: its results, its errors, and the programs that it keeps."""

import gc
import mmap
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import needs
import skainet
from backends import providers
from skainet import ArgumentError, BackendError, PackedTensor, SlowBackendWarning
from skainet.tensors import Encoding
from skainet.testing import (
    assert_close_on_average,
    assert_close_per_element,
    random_weight,
    reference_matmul,
)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.fixture
def native(only):
    only(needs.module("skainet_backend_native").NativeProvider())


@pytest.mark.parametrize("name", providers.NAMES)
def test_every_rank_passes_both_gates(name, only):
    provider, rounding = providers.provider_and_rounding(name)
    only(provider)
    for encoding in providers.NATIVE_ENCODINGS:
        weight = random_weight(encoding, (37, 512))
        for shape in [(512,), (1, 512), (2, 3, 512)]:
            x = normal(*shape)
            y = skainet.matmul(x, weight, backend=provider.name)
            assert (y.shape, y.dtype) == ((*shape[:-1], 37), np.float32)
            expected = reference_matmul(x.reshape(-1, 512), weight, rounding)
            assert_close_per_element(y, expected.reshape(y.shape))
            assert_close_on_average(y, x @ weight.decode().T)


@pytest.mark.usefixtures("native")
class TestOnNative:
    def test_arrays_of_any_real_type_and_layout(self):
        x, weight = np.arange(24.0).reshape(4, 6)[::-1, ::2], np.arange(15).reshape(3, 5).T
        assert skainet.matmul(x, weight).tolist() == (x @ weight.T).tolist()
        assert skainet.matmul([1, 2], [[3, 4]]).tolist() == [11]

    def test_no_rows(self):
        assert skainet.matmul(np.ones((2, 0, 4)), np.ones((3, 4))).shape == (2, 0, 3)

    def test_more_rows_than_one_step_holds(self):
        x, weight = normal(1100, 4000), normal(3, 4000)
        assert_close_per_element(skainet.matmul(x, weight), x @ weight.T)

    def test_a_misaligned_weight(self):
        x, dense = normal(3, 40), normal(5, 40)
        weight = PackedTensor.from_bytes(memoryview(b"-" + dense.tobytes())[1:], "F32", (5, 40))
        assert_close_per_element(skainet.matmul(x, weight), x @ dense.T)

    def test_a_changed_weight_is_seen_and_earlier_results_are_kept(self):
        x, weight = np.ones((1, 8)), np.ones((2, 8), np.float32)
        first = skainet.matmul(x, weight)
        weight *= 2
        assert skainet.matmul(x, weight).tolist() == [[16, 16]]
        assert skainet.matmul(x[:, :4], weight.reshape(4, 4)).tolist() == [[8] * 4]
        assert first.tolist() == [[8, 8]]

    def test_no_weight_is_kept_alive(self):
        dense = normal(4, 32)
        alive = weakref.ref(dense)
        skainet.matmul(normal(32), dense)
        del dense
        gc.collect()
        assert alive() is None
        with mmap.mmap(-1, 34) as region:  # closing fails while any view of it exists
            assert skainet.matmul(normal(32), PackedTensor.from_bytes(region, "Q8_0", (1, 32))) == 0

    def test_threads_may_share_weights_more_than_are_kept(self):
        weights = [normal(9, 64, seed=seed) for seed in range(40)]

        def check(seed):
            x, weight = normal(3, 64, seed=seed), weights[seed // 8 % 40]
            assert_close_per_element(skainet.matmul(x, weight), x @ weight.T)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, range(640)))

    def test_a_changed_setting_applies_to_the_next_call(self, monkeypatch):
        x, weight = normal(4), normal(2, 4)
        skainet.matmul(x, weight)
        monkeypatch.setenv("SKAINET_BACKEND", "absent")
        with pytest.raises(BackendError, match="'absent' cannot run"):
            skainet.matmul(x, weight)


@pytest.mark.parametrize(
    ("x", "weight", "cause"),
    [
        (np.ones((2, 5)), np.ones((3, 4)), r"\(2, 5\).* 4 columns.*\(3, 4\)"),
        (np.ones(255), random_weight("Q4_K", (2, 256)), "256 columns"),
        (1.0, np.ones((3, 1)), r"shape \(\)"),
        (np.ones(4), np.ones(4), r"\(rows, columns\), not \(4,\)"),
        (np.ones(32), random_weight("Q8_0", (2, 2, 32)), r"not \(2, 2, 32\)"),
        (np.ones(4), np.ones((0, 4)), "must be positive"),
        (np.ones(4, complex), np.ones((3, 4)), "real numbers"),
        ([[1, 2], [3]], np.ones((3, 2)), "not an array of numbers"),
        (np.ones(4), b"packed bytes", "real numbers"),
        (None, np.ones((3, 4)), "real numbers"),
    ],
)
def test_bad_arguments_are_named(x, weight, cause):
    with pytest.raises(ArgumentError, match=cause):
        skainet.matmul(x, weight)


def test_a_slow_provider_warns_unless_it_was_asked_for(only, monkeypatch, recwarn):
    only(skainet.registry().find("numpy"))
    x, weight = normal(32), random_weight("Q8_0", (2, 32))
    skainet.matmul(x, weight, backend="numpy")
    assert not recwarn
    monkeypatch.setenv("SKAINET_STRICT", "False")
    with pytest.warns(SlowBackendWarning, match="install skainet-backend-native"):
        skainet.matmul(x, weight)
    monkeypatch.setenv("SKAINET_STRICT", "1")
    with pytest.raises(BackendError, match="SKAINET_STRICT"):
        skainet.matmul(x, weight)


@pytest.mark.parametrize("backend", ["scalar", "numpy"])
def test_a_big_weight_is_never_decoded_whole(backend, monkeypatch):
    x, weight = normal(2, 1024), random_weight("Q8_0", (2100, 1024))
    expected, decode, sizes = x @ weight.decode().T, Encoding.decode, []

    def watched(encoding, rows):
        sizes.append(len(rows))
        return decode(encoding, rows)

    monkeypatch.setattr(Encoding, "decode", watched)
    assert_close_per_element(skainet.matmul(x, weight, backend=backend), expected)
    assert max(sizes) <= 512


def test_native_takes_very_many_narrow_rows(native):
    x = normal(800_000, 3)
    assert_close_per_element(skainet.matmul(x, np.ones((1, 3))), x.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("encoding", ["Q4_K", "Q8_0"])
@pytest.mark.parametrize("build", providers.native_builds())
def test_native_passes_on_a_nan_and_spares_other_rows(only, build, encoding):
    only(needs.module("skainet_backend_native").NativeProvider(build))
    x = normal(2, 256)
    x[0, 5] = np.nan
    y = skainet.matmul(x, random_weight(encoding, (8, 256)))
    assert np.isnan(y[0]).all() and np.isfinite(y[1]).all()


def test_python_can_exit_while_a_daemon_thread_multiplies():
    script = """
import threading, time, numpy, skainet
x = numpy.ones((64, 64), "f")
def multiply():
    while True:
        skainet.matmul(x, x)
skainet.matmul(x, x)
threading.Thread(target=multiply, daemon=True).start()
time.sleep(0.1)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
