"""The encodings that `gguf` does not decode, and whole models in those that few files use."""

import ctypes

import numpy as np
import pytest

import needs
import skainet
import tiny
from skainet.formats import open_checkpoint
from skainet.formats.gguf.writing import typed, write_gguf
from skainet.testing import random_weight

HALF = np.float16(0.5).tobytes()


def test_blocks_worked_by_hand():
    one_bit = skainet.PackedTensor.from_bytes(HALF + b"\x03\x80" + bytes(14), "Q1_0", (1, 128))
    assert np.flatnonzero(one_bit.decode() == 0.5).tolist() == [0, 1, 15]
    assert (one_bit.decode() == -0.5).sum() == 125
    two_bits = skainet.PackedTensor.from_bytes(HALF + b"\xe4" + b"\x55" * 15, "Q2_0", (1, 64))
    assert two_bits.decode()[0].tolist() == [-0.5, 0, 0.5, 1] + [0] * 60


@pytest.mark.parametrize("name", ["Q1_0", "Q2_0"])
def test_the_decoders_agree_with_llama_cpp(name):
    library = needs.module("llama_cpp").llama_cpp._lib
    weight, theirs = random_weight(name, (4, 512)), np.zeros((4, 512), np.float32)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (weight.data, theirs))
    getattr(library, f"dequantize_row_{name.lower()}")(*pointers, ctypes.c_int64(theirs.size))
    assert np.array_equal(weight.decode(), theirs)


@pytest.mark.filterwarnings("error")
def test_a_file_of_a_type_that_gguf_does_not_know_runs_and_converts(native, tmp_path):
    source = open_checkpoint(tiny.model("llama", "model.gguf"))
    tensors = {
        name: random_weight("Q2_0", tensor.shape, seed, 0.1)
        if len(tensor.shape) == 2 and tensor.shape[1] % 64 == 0
        else tensor
        for seed, (name, tensor) in enumerate(source.tensors.items())
    }
    write_gguf(tmp_path / "a.gguf", typed(source.config), tensors, lambda _: None)
    copy = skainet.convert(tmp_path / "a.gguf", tmp_path / "b.gguf")
    with skainet.load(copy) as fast, skainet.load(copy, backend="scalar") as exact:
        assert ("Q2_0", native) in {(each.encoding, each.provider) for each in fast.bindings}
        ours, expected = fast.logits(range(10, 30)), exact.logits(range(10, 30))
    assert np.linalg.norm(ours - expected) < 0.05 * np.linalg.norm(expected)
