// The only code that knows how weights are stored. Every operation here works on one block of
// kLanes rows at once, and on four bytes of each. A quantised encoding names its scheme, and says
// where a block has its scales and its i-th four codes.
#pragma once

#include "kernels/matmul/code_panel.h"

namespace skainet::SKAINET_BUILD {

// A block of each row, transposed. Offsets are in bytes, and constant once loops are unrolled.
struct Block {
  const Words* words;
  int start;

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
  Words moved = from > to ? bytes >> (from - to) : bytes << (to - from);
  return moved & (((1u << count) - 1) << to) * 0x01010101;
}
INLINE Ints byte(Words bytes, int index) { return (Ints)(bytes >> 8 * index & 255); }
INLINE Ints signed_byte(Words bytes, int index) { return (Ints)(bytes << (24 - 8 * index)) >> 24; }

// --- Dense: a word holds kSize values, and gives the i-th of its vectors ------------------------

struct F32 {
  static constexpr int kSize = 1, kBytes = 4;
  using Panel = DensePanel<FloatSteps>;
  INLINE static Floats vector(Words word, int) { return (Floats)word; }
};

struct F16 {
  static constexpr int kSize = 2, kBytes = 4;
  using Panel = DensePanel<FloatSteps>;
  INLINE static Floats vector(Words word, int i) { return low_halves(word >> 16 * i); }
};

struct BF16 {
  static constexpr int kSize = 2, kBytes = 4;
#ifdef SKAINET_DOT_BFLOATS
  using Panel = DensePanel<BfloatSteps>;
  INLINE static Words vector(Words word, int) { return word; }
#else
  using Panel = DensePanel<FloatSteps>;
  INLINE static Floats vector(Words word, int i) {
    return (Floats)(i ? word & 0xffff0000 : word << 16);
  }
#endif
};

// --- Blocks of 32 -------------------------------------------------------------------------------

template <int kBlockBytes, class Scheme>
struct Quantised {
  static constexpr int kSize = Scheme::kSize, kBytes = kBlockBytes;
  using Panel = CodePanel<Scheme>;
  using Scales = typename Scheme::Scales;
};

// In 16 bytes: the low nibbles are codes 0 to 15, and the high ones 16 to 31.
INLINE Words nibbles(Block block, int offset, int i) {
  return bits(block.word(offset + i % 4 * 4), i / 4 * 4, 4);
}

// In 4 bytes: bit n is the fifth bit of code n. Two exchanges bring it into byte n % 4.
INLINE Words fifth_bits(Block block, int offset, int i) {
  auto exchange = [](Words x, uint32_t mask, int distance) ALWAYS_INLINE {
    Words differing = (x ^ x >> distance) & mask;
    return x ^ differing ^ differing << distance;
  };
  Words spread = exchange(exchange(block.word(offset), 0x0000cccc, 14), 0x00aa00aa, 7);
  return bits(spread, i % 2 * 4 + i / 2, 1, 4);
}

// d: f16, 32 int8
struct Q8_0 : Quantised<34, Blocks<kSignedCodes, 0>> {
  INLINE static Scales scales(Block b) { return {b.half(0)}; }
  INLINE static Words code(Block b, int i) { return b.word(2 + 4 * i); }
};

// d: f16, nibbles
struct Q4_0 : Quantised<18, Blocks<15, 8>> {
  INLINE static Scales scales(Block b) { return {b.half(0)}; }
  INLINE static Words code(Block b, int i) { return nibbles(b, 2, i); }
};

// d: f16, m: f16, nibbles
struct Q4_1 : Quantised<20, Blocks<15, 0, true>> {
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
  INLINE static Scales scales(Block b) { return {b.half(0)}; }
  INLINE static Words code(Block b, int i) { return lookup(kIQ4Values, nibbles(b, 2, i)); }
};

// e: a byte that stands for 2^(e - 127), nibbles that are E2M1 floats
struct MXFP4 : Quantised<17, Blocks<31, 16>> {
  static constexpr int8_t kDoubledPlus16[16] = {16, 17, 18, 19, 20, 22, 24, 28,
                                                16, 15, 14, 13, 12, 10, 8,  4};
  INLINE static Scales scales(Block b) {
    Words e = b.low(0) & 255;
    return {(Floats)(e < 2 ? (e + 1) << 21 : (e - 1) << 23)};  // 2^(e - 128)
  }
  INLINE static Words code(Block b, int i) { return lookup(kDoubledPlus16, nibbles(b, 1, i)); }
};

// --- Blocks of 256 ------------------------------------------------------------------------------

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

// body.operator()<E>() for the struct of an encoding.
template <class Body>
INLINE void with_encoding(Encoding encoding, const Body& body) {
#define TRY(name) \
  if (encoding == Encoding::name) return body.template operator()<name>();
  SKAINET_ENCODINGS(TRY)
#undef TRY
}

}  // namespace skainet::SKAINET_BUILD
