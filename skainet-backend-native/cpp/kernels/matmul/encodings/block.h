// What the encodings share. They are the only code that knows how weights are stored. Every
// operation works on one block of kLanes rows at once, and on four bytes of each. A quantised
// encoding names its scheme, and says where a block has its scales and its i-th four codes.
// If a block is a head of scales and then 32 codes in order, kHeadBytes is the head's size, and
// direct_by_lane.h may read it. A head of two bytes must be one F16 scale.
#pragma once

#include "kernels/matmul/code_panel.h"

namespace skainet::SKAINET_BUILD {

// A block of each row, transposed. Offsets are in bytes, and constant once loops are unrolled.
struct Block {
  const Words* words;
  int start;
  int part = 0;  // which of them is meant, where it holds several blocks of its scheme

  INLINE Words word(int offset) const {
    int at = start + offset, shift = at % 4 * 8;
    return shift ? words[at / 4] >> shift | words[at / 4 + 1] << (32 - shift) : words[at / 4];
  }
  // A field that lies within one word, in the low bits and with other bytes above it.
  INLINE Words low(int offset) const {
    return words[(start + offset) / 4] >> ((start + offset) % 4 * 8);
  }
  INLINE Floats half(int offset) const { return low_halves(low(offset)); }
};

// `count` bits of each byte, moved from bit `from` to bit `to`.
INLINE Words bits(Words bytes, int from, int count, int to = 0) {
  if constexpr (kIsByLane) {  // NEON also shifts bytes, which can spare the mask
    if (from + count == 8 && to == 0) return (Words)((Bytes)bytes >> from);
  }
  Words moved = from > to ? bytes >> (from - to) : bytes << (to - from);
  return moved & (((1u << count) - 1) << to) * 0x01010101;
}
INLINE Ints byte(Words bytes, int index) { return (Ints)(bytes >> 8 * index & 255); }
INLINE Ints signed_byte(Words bytes, int index) { return (Ints)(bytes << (24 - 8 * index)) >> 24; }

// Exchanges the bits of `mask` with those that are `distance` above them.
INLINE Words exchange(Words x, uint32_t mask, int distance) {
  Words differing = (x ^ x >> distance) & mask;
  return x ^ differing ^ differing << distance;
}

// `kBlockSize` values in `kBlockBytes`. A few rows skip the panel, up to `kMostDirect` of them:
// each number of rows is a kernel of its own, so rare encodings keep it low.
template <int kBlockBytes, class Scheme, int kMostDirect = 8, int kBlockSize = Scheme::kSize>
struct Quantised {
  static constexpr int kSize = kBlockSize, kBytes = kBlockBytes, kMostDirectRows = kMostDirect;
  using Panel = CodePanel<Scheme>;
  using Scales = typename Scheme::Scales;
};

}  // namespace skainet::SKAINET_BUILD
