// Encodings in blocks of 256 that hold indices into a codebook. An entry gives the levels of four
// or eight values, and the block adds their signs. Entries are looked up two at a time.
#pragma once

#include "kernels/matmul/encodings/block.h"

namespace skainet::SKAINET_BUILD {

// Once this is inlined, the compiler merges equal calls.
template <Encoding kEncoding, int kEntries>
INLINE_IF_OPTIMISED Words entry_pairs(Words indices) {
  return look_up_pairs<kEntries>(codebooks[static_cast<int>(kEncoding)].entries, indices);
}

// One of a pair of entries, as a nibble in each byte.
INLINE Words spread(Words pair, int which) {
#ifdef SKAINET_BY_LANE
  return spread_nibbles(pair, which);
#else
  Words entry = which ? pair >> 16 : pair & 0xffff;
  return (entry | entry << 12) & 0x0f0f0f0f;
#endif
}

// The k-th of four entries. Their indices have their low bytes in `low`. The kHighBits above those
// are in `high`, in four fields of kField bits.
template <Encoding kEncoding, int kHighBits = 0, int kField = kHighBits>
INLINE Words entry(int k, Words low, Words high = Words{}) {
  Words fields = (high & ((1 << 2 * kField) - 1)) | high << (16 - 2 * kField);
  Words tops = fields << (8 - kField * (k % 2)) & ((1 << kHighBits) - 1) * 0x01000100;
  Words indices = (low >> k % 2 * 8 & 0x00ff00ff) | tops;  // of k % 2, and of k % 2 + 2
  return spread(entry_pairs<kEncoding, 256 << kHighBits>(indices), k / 2);
}

// The levels of the first or second four values of an entry of eight.
INLINE Words four_of_eight(Words entry, int i) { return bits(entry, i % 2 * 2, 2); }

// The values of four levels, negated by the first or second four bits of a byte of `signs`.
template <Encoding kEncoding>
INLINE Words signed_values(Words levels, Words signs, int index, int i) {
  uint32_t four_bits = 0x08040201u << i % 2 * 4;
#ifdef SKAINET_BY_LANE
  Words places = mark_flagged(levels, signs, index, four_bits);
#else
  Bytes flags = (Bytes)((Words)byte(signs, index) * 0x01010101 & four_bits);
  Bytes places = flags != 0 ? (Bytes)levels + 8 : (Bytes)levels;
#endif
  return lookup(codebooks[static_cast<int>(kEncoding)].values, (Words)places);
}

// To seven signs in each byte, adds the eighth, which makes the number of negative ones even.
INLINE Words with_eighth_sign(Words seven) {
#ifdef SKAINET_BY_LANE
  return with_parity(seven);
#else
  Words parity = seven ^ seven >> 4;
  parity ^= parity >> 2;
  return seven | bits(parity ^ parity >> 1, 0, 1, 7);
#endif
}

// The same from four fields of seven bits, which a scale follows.
INLINE Words signs_in_sevens(Words fields) {
  Words halves = (fields & 0x3fff) | (fields << 2 & 0x3fff0000);
  return with_eighth_sign((halves & 0x007f007f) | (halves << 1 & 0x7f007f00));
}

// A group's scale is an odd number, stored without its last bit.
INLINE Ints odd(Words field, int count) { return (Ints)(field << 1 & ((2 << count) - 2)) | 1; }
INLINE Ints odd_nibble(Block b, int offset, int g) {
  return odd(b.low(offset + g / 2) >> g % 2 * 4, 4);
}

// d: f16, 64 low bytes of indices, their ninth bits, 256 signs, a nibble of scale for each 32
struct IQ3_S : Quantised<110, Groups<16, 31, 16>, 1> {
  INLINE static Scales scales(Block b) {
    return {b.half(0), [&](int g) ALWAYS_INLINE { return odd_nibble(b, 106, g / 2); }};
  }
  INLINE static Words code(Block b, int i) {
    Words levels =
        entry<Encoding::IQ3_S, 1>(i % 4, b.word(2 + i / 4 * 4), b.low(66 + i / 8) >> i / 4 % 2 * 4);
    return (Words)((Bytes)signed_values<Encoding::IQ3_S>(levels, b.low(74 + i / 2), 0, i) + 16);
  }
};

// d: f16, 64 indices, and for each 32 values a word of signs and scale
struct IQ3_XXS : Quantised<98, Groups<32, kSignedCodes, 0>, 1> {
  INLINE static Scales scales(Block b) {
    return {b.half(0) * 0.25f,
            [&](int g) ALWAYS_INLINE { return odd(b.word(66 + 4 * g) >> 28, 4); }};
  }
  INLINE static Words code(Block b, int i) {
    Words levels = entry<Encoding::IQ3_XXS>(i % 4, b.word(2 + i / 4 * 4));
    return signed_values<Encoding::IQ3_XXS>(levels, signs_in_sevens(b.word(66 + i / 8 * 4)),
                                            i / 2 % 4, i);
  }
};

// d: f16, 32 low bytes of indices, 256 signs, the indices' high two bits, 16 nibbles of scale
struct IQ2_S : Quantised<82, Groups<16, kSignedCodes, 0>, 1> {
  INLINE static Scales scales(Block b) {
    return {b.half(0) * 0.125f, [&](int g) ALWAYS_INLINE { return odd_nibble(b, 74, g); }};
  }
  INLINE static Words code(Block b, int i) {
    Words eight = entry<Encoding::IQ2_S, 2>(i / 2 % 4, b.word(2 + i / 8 * 4), b.low(66 + i / 8));
    return signed_values<Encoding::IQ2_S>(four_of_eight(eight, i), b.low(34 + i / 2), 0, i);
  }
};

// d: f16, 32 uint16 with an index of nine bits and seven signs, 16 nibbles of scale
struct IQ2_XS : Quantised<74, Groups<16, kSignedCodes, 0>, 1> {
  INLINE static Scales scales(Block b) {
    return {b.half(0) * 0.125f, [&](int g) ALWAYS_INLINE { return odd_nibble(b, 66, g); }};
  }
  INLINE static Words code(Block b, int i) {
    Words pair = b.word(2 + i / 4 * 4), signs = with_eighth_sign(pair >> 9 & 0x007f007f);
    Words eight = spread(entry_pairs<Encoding::IQ2_XS, 512>(pair & 0x01ff01ff), i / 2 % 2);
    return signed_values<Encoding::IQ2_XS>(four_of_eight(eight, i), signs, i / 2 % 2 * 2, i);
  }
};

// d: f16, and for each 32 values four indices and a word of signs and scale
struct IQ2_XXS : Quantised<66, Groups<32, kSignedCodes, 0>, 1> {
  INLINE static Scales scales(Block b) {
    return {b.half(0) * 0.125f,
            [&](int g) ALWAYS_INLINE { return odd(b.word(6 + 8 * g) >> 28, 4); }};
  }
  INLINE static Words code(Block b, int i) {
    Words eight = entry<Encoding::IQ2_XXS>(i / 2 % 4, b.word(2 + i / 8 * 8));
    Words signs = signs_in_sevens(b.word(6 + i / 8 * 8));
    return signed_values<Encoding::IQ2_XXS>(four_of_eight(eight, i), signs, i / 2 % 4, i);
  }
};

// Levels stand for -1, 0 and 1, plus an eighth, or minus one if a bit of `flags` is set. The codes
// count eighths from -16.
INLINE Words shifted_by_an_eighth(Words levels, Words flags, int bit) {
  return (levels << 3) + ((flags & 1 << bit) != 0 ? Words{} + 0x07070707 : Words{} + 0x09090909);
}

// d: f16, 32 low bytes of indices, and for each 32 values a uint16 with the indices' high three
// bits, three bits of scale and the flag
struct IQ1_S : Quantised<50, Groups<16, 31, 16>, 1> {
  INLINE static Scales scales(Block b) {
    return {b.half(0) * 0.125f,
            [&](int g) ALWAYS_INLINE { return odd(b.low(34 + g / 2 * 2) >> 12, 3); }};
  }
  INLINE static Words code(Block b, int i) {
    Words high = b.low(34 + i / 8 * 2);
    Words eight = entry<Encoding::IQ1_S, 3>(i / 2 % 4, b.word(2 + i / 8 * 4), high);
    return shifted_by_an_eighth(four_of_eight(eight, i), high, 15);
  }
};

// 32 low bytes of indices, for each a nibble with its high three bits and its flag, and four uint16
// with four scales of three bits and a nibble of d: f16
struct IQ1_M : Quantised<56, Groups<16, 31, 16>, 1> {
  INLINE static Scales scales(Block b) {
    Words d{};
    UNROLLED_FOR (int n = 0; n < 4; n++) d |= (b.low(48 + 2 * n) >> 12 & 15) << 4 * n;
    return {low_halves(d) * 0.125f,
            [&](int g) ALWAYS_INLINE { return odd(b.low(48 + g / 4 * 2) >> g % 4 * 3, 3); }};
  }
  INLINE static Words code(Block b, int i) {
    Words high = b.low(32 + i / 8 * 2);
    Words eight = entry<Encoding::IQ1_M, 3, 4>(i / 2 % 4, b.word(i / 8 * 4), high);
    return shifted_by_an_eighth(four_of_eight(eight, i), high, i / 2 % 4 * 4 + 3);
  }
};

}  // namespace skainet::SKAINET_BUILD
