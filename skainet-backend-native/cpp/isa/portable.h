// Any little-endian CPU. The compiler maps these 128-bit vectors onto whatever the baseline has.
#pragma once

#define SKAINET_LANES 4
#include "isa/vectors.h"

namespace skainet::SKAINET_BUILD {

// Sized for the 16 registers of SSE2.
constexpr int kTileVectors = 2, kIntegerTileVectors = 2;
constexpr int kIntegerTileRows = 3;
constexpr int kFloatTileRows = 4;
constexpr int kMostDirectRows = 0;  // products cost far more than panels do here

INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE float reduce_sum(Floats x) { return (x[0] + x[1]) + (x[2] + x[3]); }
INLINE float reduce_max(Floats x) {
  float a = x[0] > x[1] ? x[0] : x[1], b = x[2] > x[3] ? x[2] : x[3];
  return a > b ? a : b;
}
INLINE bool any_greater(Floats a, Floats b) {
  Ints greater = a > b;
  return greater[0] | greater[1] | greater[2] | greater[3];
}

INLINE Floats low_halves(Words x) {
  Ints magnitude = (Ints)(x & 0x7fff);
  Ints normal = (magnitude << 13) + ((127 - 15) << 23);
  Ints subnormal = (Ints)(__builtin_convertvector(magnitude, Floats) * 0x1p-24f);
  Ints bits = magnitude < 0x400 ? subnormal : magnitude < 0x7c00 ? normal : normal | 0x7f800000;
  return (Floats)((Words)bits | (x & 0x8000) << 16);
}
INLINE Floats load_halves(const uint16_t* p) { return low_halves(Words{p[0], p[1], p[2], p[3]}); }

INLINE void store_halves(uint16_t* p, Floats x) {
  Words magnitude = (Words)x & 0x7fffffff;
  // Round the 13 dropped bits to even. For subnormals, adding 0.5 leaves 2^-24 as the last place.
  Words normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  Words subnormal = (Words)((Floats)magnitude + 0.5f) - 0x3f000000;
  Words infinite = magnitude > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
  Words bits = magnitude < 0x38800000 ? subnormal : magnitude < 0x47800000 ? normal : infinite;
  bits |= (Words)x >> 16 & 0x8000;
  for (int i = 0; i < kLanes; i++) p[i] = static_cast<uint16_t>(bits[i]);
}

INLINE Ints load_bytes(const int8_t* p) { return Ints{p[0], p[1], p[2], p[3]}; }
INLINE void store_bytes(int8_t* p, Ints x) {
  for (int i = 0; i < kLanes; i++) p[i] = static_cast<int8_t>(x[i]);
}

constexpr int kWidestColumns = 16;

template <int kBytes>
INLINE void load_columns(const uint8_t* p, size_t stride, Words* out) {
  Words rows[4];
  UNROLLED_FOR (int i = 0; i < 4; i++) __builtin_memcpy(&rows[i], p + i * stride, 16);
  UNROLLED_FOR (int i = 0; i < 4; i++)
    out[i] = Words{rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
}

INLINE Words lookup(const int8_t* table, Words indices) {
  Bytes bytes = (Bytes)indices;
  for (int i = 0; i < 16; i++) bytes[i] = table[bytes[i]];
  return (Words)bytes;
}

template <int kEntries>
INLINE Words look_up_pairs(const uint16_t* table, Words indices) {
  return look_up_singly(table, indices);
}

INLINE Ints low_shorts(Words x) { return (Ints)(x << 16) >> 16; }
INLINE Ints high_shorts(Words x) { return (Ints)x >> 16; }

INLINE Ints dot_pairs(Ints sum, Words a, Words b) {
  return sum + low_shorts(a) * low_shorts(b) + high_shorts(a) * high_shorts(b);
}

constexpr bool kSignedDot = true;

template <int kMaxCode>
struct Dot : WideDot {
  static_assert(kMaxCode < 128);
  INLINE static Ints add(Ints partial, Words codes, Words x) {
    using Shorts = int16_t __attribute__((vector_size(16)));
    using Unsigned = uint16_t __attribute__((vector_size(16)));
    auto even = [](Words bytes) { return (Shorts)((Unsigned)bytes << 8) >> 8; };
    auto odd = [](Words bytes) { return (Shorts)bytes >> 8; };
    Words pairs = (Words)(even(codes) * even(x) + odd(codes) * odd(x));
    return partial + low_shorts(pairs) + high_shorts(pairs);
  }
};

}  // namespace skainet::SKAINET_BUILD
