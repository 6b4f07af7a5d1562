"""Valid packed weights in any encoding, made without an encoder. Each is drawn on first use."""

from functools import cache

import numpy as np

from skainet.errors import ArgumentError
from skainet.tensors import Bytes, Encoding, PackedTensor, encoding_named

_POOL_BLOCKS = 256
_DRAWS = 1024
_MAX_ROUNDS = 1000

FLOAT_SCALE_BYTES = {
    **dict.fromkeys(["Q8_0", "Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS"], slice(0, 2)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], slice(0, 4)),
    "Q2_K": slice(80, 84),
    "Q3_K": slice(108, 110),
    "Q6_K": slice(208, 210),
    "MXFP4": slice(0, 1),
    **dict.fromkeys(["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S"], slice(0, 2)),
    **dict.fromkeys(["Q1_0", "Q2_0"], slice(0, 2)),
    "TQ1_0": slice(52, 54),
    "TQ2_0": slice(64, 66),
    "NVFP4": slice(0, 4),
}
"""Where a block keeps its floats. All its other bytes are integers, for which any bits will do."""

# The least and the greatest of unsigned fields, signed bytes, and nibbles that index a table.
_EXTREME_BYTES = np.array([0x00, 0xFF, 0x80, 0x7F, 0x77, 0x88], np.uint8)


@cache
def _block_pool(encoding: Encoding, magnitude: float) -> Bytes:
    """Draw blocks of random bytes, and keep those that decode to values of about this RMS."""
    rng = np.random.default_rng(0)
    pool = np.empty((0, encoding.block_bytes), np.uint8)
    for _ in range(_MAX_ROUNDS):
        blocks = rng.integers(0, 256, (_DRAWS, encoding.block_bytes), np.uint8)
        with np.errstate(all="ignore"):
            rms = np.sqrt(np.mean(encoding.decode(blocks) ** 2, axis=1))
        pool = np.vstack([pool, blocks[(magnitude / 4 < rms) & (rms < magnitude * 2)]])
        if len(pool) >= _POOL_BLOCKS:
            return pool
    raise ArgumentError(f"{encoding} cannot hold values of about {magnitude}.")


def random_weight(
    encoding: str, shape: tuple[int, ...], seed: int = 0, magnitude: float = 1.0
) -> PackedTensor:
    """A random weight of about this magnitude, in which every bit of every field varies."""
    kind = encoding_named(encoding)

    def read() -> Bytes:
        rng = np.random.default_rng(seed)
        if kind.block_size == 1:
            return kind.encode(rng.standard_normal(shape, np.float32) * magnitude)
        return rng.choice(_block_pool(kind, magnitude), weight.nbytes // kind.block_bytes)

    weight = PackedTensor(f"random {kind}", shape, kind, read)
    return weight


def faint_weight(encoding: str, shape: tuple[int, int], seed: int = 0) -> PackedTensor:
    """A weight with subnormal F16 scales, as in real files. For `FLOAT_SCALE_BYTES` encodings."""
    base = random_weight(encoding, shape, seed)

    def read() -> Bytes:
        blocks = base.data.reshape(-1, base.encoding.block_bytes).copy()
        blocks[:, FLOAT_SCALE_BYTES[base.encoding.name]][:, 1::2] &= 0b10000011  # no exponent
        return blocks

    return PackedTensor(f"faint {base.encoding}", shape, base.encoding, read)


def extreme_weight(encoding: str, shape: tuple[int, int], seed: int = 0) -> PackedTensor:
    """A weight whose codes and integer scales are at a limit, so that narrow sums overflow.

    It is for `FLOAT_SCALE_BYTES` encodings. Every seventh block is all zero bytes.
    """
    base = random_weight(encoding, shape, seed)
    floats = FLOAT_SCALE_BYTES[base.encoding.name]

    def read() -> Bytes:
        random = base.data.reshape(base.n_rows, -1, base.encoding.block_bytes)
        blocks = np.empty_like(random)
        blocks[:] = np.resize(_EXTREME_BYTES, base.n_rows)[:, None, None]
        blocks[..., floats] = random[..., floats]
        blocks.reshape(-1, base.encoding.block_bytes)[6::7] = 0
        return blocks

    return PackedTensor(f"extreme {base.encoding}", shape, base.encoding, read)
