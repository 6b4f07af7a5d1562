// Encodings with a float scale for every few values.
#pragma once

#include "kernels/matmul/encodings/block.h"

namespace skainet::SKAINET_BUILD {

// In 16 bytes: the low nibbles are codes 0 to 15, and the high ones 16 to 31.
INLINE Words nibbles(Block block, int offset, int i) {
  return bits(block.word(offset + i % 4 * 4), i / 4 * 4, 4);
}

// In 4 bytes: bit n is the fifth bit of code n. Two exchanges bring it into byte n % 4.
INLINE Words fifth_bits(Block block, int offset, int i) {
  Words spread = exchange(exchange(block.word(offset), 0x0000cccc, 14), 0x00aa00aa, 7);
  return bits(spread, i % 2 * 4 + i / 2, 1, 4);
}

// d: f16, 32 int8
struct Q8_0 : Quantised<34, Blocks<kSignedCodes, 0>> {
  static constexpr int kHeadBytes = 2;
  INLINE static Scales scales(Block b) { return {b.half(0)}; }
  INLINE static Words code(Block b, int i) { return b.word(2 + 4 * i); }
};

// d: f16, nibbles
struct Q4_0 : Quantised<18, Blocks<15, 8>> {
  static constexpr int kHeadBytes = 2;
  INLINE static Scales scales(Block b) { return {b.half(0)}; }
  INLINE static Words code(Block b, int i) { return nibbles(b, 2, i); }
};

// d: f16, m: f16, nibbles
struct Q4_1 : Quantised<20, Blocks<15, 0, true>> {
  static constexpr int kHeadBytes = 4;
  INLINE static Scales scales(Block b) { return {b.half(0), b.half(2)}; }
  INLINE static Words code(Block b, int i) { return nibbles(b, 4, i); }
};

// d: f16, fifth bits, nibbles
struct Q5_0 : Quantised<22, Blocks<31, 16>> {
  INLINE static Scales scales(Block b) { return {b.half(0)}; }
  INLINE static Words code(Block b, int i) { return nibbles(b, 6, i) | fifth_bits(b, 2, i); }
};

// d: f16, m: f16, fifth bits, nibbles
struct Q5_1 : Quantised<24, Blocks<31, 0, true>> {
  INLINE static Scales scales(Block b) { return {b.half(0), b.half(2)}; }
  INLINE static Words code(Block b, int i) { return nibbles(b, 8, i) | fifth_bits(b, 4, i); }
};

constexpr int8_t kIQ4Values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};

// d: f16, nibbles that index kIQ4Values
struct IQ4_NL : Quantised<18, Blocks<kSignedCodes, 0>> {
  static constexpr int kHeadBytes = 2;
  INLINE static Scales scales(Block b) { return {b.half(0)}; }
  INLINE static Words code(Block b, int i) { return lookup(kIQ4Values, nibbles(b, 2, i)); }
};

// e: a byte that stands for 2^(e - 127), nibbles that are E2M1 floats
struct MXFP4 : Quantised<17, Blocks<31, 16>> {
  static constexpr int kHeadBytes = 1;
  static constexpr int8_t kDoubledPlus16[16] = {16, 17, 18, 19, 20, 22, 24, 28,
                                                16, 15, 14, 13, 12, 10, 8,  4};
  INLINE static Scales scales(Block b) {
    Words e = b.low(0) & 255;
    return {(Floats)(e < 2 ? (e + 1) << 21 : (e - 1) << 23)};  // 2^(e - 128)
  }
  INLINE static Words code(Block b, int i) { return lookup(kDoubledPlus16, nibbles(b, 1, i)); }
};

// four bytes that are unsigned E4M3 floats, then for each 16 codes 8 bytes of nibbles as in MXFP4
struct NVFP4 : Quantised<36, FloatGroups<31, 16>, 1> {
  INLINE static Scales scales(Block b) {
    return Scales([&](int g) ALWAYS_INLINE {
      Words field = (Words)byte(b.word(0), g);
      // These are the bits of an F16 that is 256 times smaller, and the codes are doubled.
      return field == 0x7f ? Floats{} : low_halves((field & 0x7f) << 7) * 128.0f;
    });
  }
  INLINE static Words code(Block b, int i) {
    return lookup(MXFP4::kDoubledPlus16, bits(b.word(4 + i / 4 * 8 + i % 2 * 4), i / 2 % 2 * 4, 4));
  }
};

// d: f16, 128 bits that stand for -1 or 1, and become the codes 8 or 24
struct Q1_0 : Quantised<18, Blocks<31, 16>, 1, 128> {
  INLINE static Scales scales(Block b) { return {b.half(0) * 0.125f}; }
  INLINE static Words code(Block b, int i) { return fifth_bits(b, 2 + 4 * b.part, i) | 0x08080808; }
};

// d: f16, 64 two-bit codes in order, which stand for -1 to 2
struct Q2_0 : Quantised<18, Blocks<3, 1>, 1, 64> {
  INLINE static Scales scales(Block b) { return {b.half(0)}; }
  INLINE static Words code(Block b, int i) {
    Words sixteen = b.word(2 + 8 * b.part + i / 4 * 4);
    return bits(exchange(exchange(sixteen, 0x00cc00cc, 6), 0x0000f0f0, 12), i % 4 * 2, 2);
  }
};

}  // namespace skainet::SKAINET_BUILD
