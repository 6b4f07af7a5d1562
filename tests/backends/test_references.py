"""The references are checked before anything is checked against them."""

import struct

import numpy as np
import pytest

from skainet import PackedTensor
from skainet.tensors import encodings
from skainet.testing import (
    Rounding,
    assert_close_on_average,
    assert_close_per_element,
    extreme_weight,
    faint_weight,
    q4_k_matmul,
    q6_k_matmul,
    q8_activation_matmul,
    quantize_activations,
    random_weight,
    reference_matmul,
)
from skainet.testing.weights import FLOAT_SCALE_BYTES


def test_codes_round_to_even_and_a_block_of_zeros_stays_zero():
    x = np.array([[254, 1, 3, -5, 0, 0, 0, 0]], np.float32)
    codes, scales = quantize_activations(x, 4)
    assert codes.tolist() == [[[127, 0, 2, -2], [0, 0, 0, 0]]]
    assert scales.tolist() == [[2, 0]]


def test_a_q4_k_block_worked_by_hand():
    scales, codes = bytearray(12), bytearray(128)
    scales[0], scales[4] = 3, 2  # group 0: scale 3, min 2
    scales[1], scales[5], scales[9] = 0x80, 0x40, 0x71  # group 5: scale 32 + 1, min 16 + 7
    codes[0] = 0x09  # value 0 = 0.5 * 3 * 9 - 0.25 * 2 = 13
    codes[64 + 1] = 0xA0  # value 161 = 0.5 * 33 * 10 - 0.25 * 23 = 159.25
    weight = PackedTensor.from_bytes(
        struct.pack("<2e", 0.5, 0.25) + scales + codes, "Q4_K", (1, 256)
    )
    x = np.zeros((1, 256), np.float32)
    x[0, 0], x[0, 161] = 254, -4.8  # scale 2; codes 127 and -2
    assert q4_k_matmul(x, weight).item() == 254 * 13 - 4 * 159.25


def test_a_q6_k_block_worked_by_hand():
    low, high, scales = bytearray(128), bytearray(64), bytearray(16)
    low[0], high[0], scales[0] = 0x05, 0b11, 2  # value 0 = 0.5 * 2 * (48 + 5 - 32) = 21
    low[64 + 33], high[32 + 1], scales[14] = 0x70, 0x40, 0xFD  # value 225 = 0.5 * -3 * -9 = 13.5
    weight = PackedTensor.from_bytes(low + high + scales + struct.pack("<e", 0.5), "Q6_K", (1, 256))
    x = np.zeros((1, 256), np.float32)
    x[0, 0], x[0, 225] = -127, 10.3  # scale 1; codes -127 and 10
    assert q6_k_matmul(x, weight).item() == -127 * 21 + 10 * 13.5


@pytest.mark.parametrize("make", [random_weight, extreme_weight, faint_weight])
@pytest.mark.parametrize(("encoding", "kernel"), [("Q4_K", q4_k_matmul), ("Q6_K", q6_k_matmul)])
def test_the_integer_kernels_agree_with_the_decoder_of_gguf(encoding, kernel, make):
    weight = make(encoding, (13, 768))
    x = np.random.default_rng(0).standard_normal((5, 768), np.float32)
    assert_close_per_element(kernel(x, weight), q8_activation_matmul(x, weight), 1e-6)


def test_bfloat16_activations_round_to_even_for_bf16_weights_alone():
    x = np.array([[1 + 2**-8], [1 + 3 * 2**-8]], np.float32)
    rounding = Rounding(int8=True, bfloat16=True)
    one = PackedTensor.from_bytes(b"\x80\x3f", "BF16", (1, 1))
    assert reference_matmul(x, one, rounding).tolist() == [[1], [1 + 2**-6]]
    assert reference_matmul(x, PackedTensor.from_array([[1]]), rounding).tolist() == x.tolist()


@pytest.mark.parametrize("encoding", encodings(), ids=str)
def test_rounding_activations_loses_little(encoding):
    weight = random_weight(encoding.name, (16, 512))
    x = np.random.default_rng(0).standard_normal((4, 512), np.float32)
    assert 0.25 < weight.decode().std() < 2
    rounded = reference_matmul(x, weight, Rounding(int8=True, bfloat16=True))
    assert_close_on_average(rounded, x @ weight.decode().T)


@pytest.mark.parametrize("encoding", FLOAT_SCALE_BYTES)
def test_extreme_weights_are_finite_and_hold_blocks_of_zeros(encoding):
    weight = extreme_weight(encoding, (12, 512))
    blocks = weight.decode().reshape(-1, weight.encoding.block_size)
    assert np.isfinite(blocks).all()
    assert blocks.any()
    assert not blocks[6].any()
