// Encodings in blocks of 256, whose groups have integer scales.
#pragma once

#include "kernels/matmul/encodings/small_blocks.h"

namespace skainet::SKAINET_BUILD {

// Fields of `width` bits, in runs of 32 bytes. A run holds a field of 32 codes in its lowest bits,
// of the next 32 in the bits above, and so on. The result has the fields at bit `to`.
INLINE Words planes(Block block, int offset, int width, int i, int to = 0) {
  int plane = i / 8, per_run = 8 / width;
  Words word = block.word(offset + plane / per_run * 32 + i % 8 * 4);
  return bits(word, plane % per_run * width, width, to);
}

// The head of Q4_K and Q5_K. d: f16, dmin: f16, then eight scales and eight minimums of six bits.
template <class Scales>
INLINE Scales six_bit_scales(Block b) {
  auto field = [&](int offset, int nibble, int g) ALWAYS_INLINE {
    Words first = b.word(offset);
    return byte(g < 4 ? bits(first, 0, 6) : bits(b.word(12), nibble, 4) | bits(first, 6, 2, 4),
                g % 4);
  };
  return {b.half(0), [&](int g) ALWAYS_INLINE { return field(4, 0, g); }, b.half(2),
          [&](int g) ALWAYS_INLINE { return field(8, 4, g); }};
}

// 16 bytes of (minimum << 4 | scale), two-bit codes, d: f16, dmin: f16
struct Q2_K : Quantised<84, Groups<16, 3, 0, true>> {
  INLINE static Scales scales(Block b) {
    return {b.half(80), [&](int g) ALWAYS_INLINE { return (Ints)(b.low(g) & 15); }, b.half(82),
            [&](int g) ALWAYS_INLINE { return (Ints)(b.low(g) >> 4 & 15); }};
  }
  INLINE static Words code(Block b, int i) { return planes(b, 16, 2, i); }
};

// the codes' third bits and low two bits, the scales' low nibbles and high two bits, d: f16
struct Q3_K : Quantised<110, Groups<16, 7, 4>> {
  INLINE static Scales scales(Block b) {
    return {b.half(108), [&](int g) ALWAYS_INLINE {
              Words low = bits(b.word(96 + g / 4 % 2 * 4), g / 8 * 4, 4);
              return byte(low | bits(b.word(104), g / 4 * 2, 2, 4), g % 4) - 32;
            }};
  }
  INLINE static Words code(Block b, int i) { return planes(b, 32, 2, i) | planes(b, 0, 1, i, 2); }
};

// the head, four-bit codes
struct Q4_K : Quantised<144, Groups<32, 15, 0, true>> {
  INLINE static Scales scales(Block b) { return six_bit_scales<Scales>(b); }
  INLINE static Words code(Block b, int i) { return planes(b, 16, 4, i); }
};

// the head, the codes' fifth bits and low four bits
struct Q5_K : Quantised<176, Groups<32, 31, 0, true>> {
  INLINE static Scales scales(Block b) { return six_bit_scales<Scales>(b); }
  INLINE static Words code(Block b, int i) { return planes(b, 48, 4, i) | planes(b, 16, 1, i, 4); }
};

// the codes' low four bits (in runs of 64 bytes) and high two bits, 16 int8 scales, d: f16
struct Q6_K : Quantised<210, Groups<16, 63, 32>> {
  INLINE static Scales scales(Block b) {
    return {b.half(208),
            [&](int g) ALWAYS_INLINE { return signed_byte(b.word(192 + g / 4 * 4), g % 4); }};
  }
  INLINE static Words code(Block b, int i) {
    return bits(b.word(i / 32 * 64 + i % 16 * 4), i / 16 % 2 * 4, 4) | planes(b, 128, 2, i, 4);
  }
};

// d: f16, the scales' high two bits and low nibbles, eight groups as in IQ4_NL
struct IQ4_XS : Quantised<136, Groups<32, kSignedCodes, 0>> {
  INLINE static Scales scales(Block b) {
    return {b.half(0), [&](int g) ALWAYS_INLINE {
              return (Ints)((b.word(4) >> 4 * g & 15) | (b.low(2) >> 2 * g & 3) << 4) - 32;
            }};
  }
  INLINE static Words code(Block b, int i) {
    return lookup(kIQ4Values, nibbles(b, 8 + i / 8 * 16, i % 8));
  }
};

// two-bit codes that stand for -1 to 1, d: f16
struct TQ2_0 : Quantised<66, Groups<16, 3, 1>, 1> {
  INLINE static Scales scales(Block b) {
    return {b.half(64), [](int) { return Ints{} + 1; }};
  }
  INLINE static Words code(Block b, int i) { return planes(b, 0, 2, i); }
};

// runs of 32, 16 and 4 bytes, each a fraction in base 3 with a digit for five planes (four in the
// last run), d: f16
struct TQ1_0 : Quantised<54, Groups<16, 3, 1>, 1> {
  INLINE static Scales scales(Block b) {
    return {b.half(52), [](int) { return Ints{} + 1; }};
  }
  INLINE static Words code(Block b, int i) {
    int word = i < 40 ? i % 8 : i < 60 ? 8 + i % 4 : 12;
    int plane = i < 40 ? i / 8 : i < 60 ? (i - 40) / 4 : i - 60;
    Bytes fraction = (Bytes)b.word(4 * word);
    UNROLLED_FOR (int n = 0; n < 4; n++) {
      if (n < plane) fraction += fraction + fraction;
    }
    Bytes one = Bytes{} + 1;
    return (Words)(fraction > 170 ? one + one : fraction > 85 ? one : Bytes{});
  }
};

}  // namespace skainet::SKAINET_BUILD
