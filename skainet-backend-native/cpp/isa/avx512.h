// AVX-512 with VNNI (Cascade Lake, Zen 4 and later), and with BF16 where the build has it.
#pragma once

#include <immintrin.h>

#define SKAINET_LANES 16
#include "isa/vectors.h"

namespace skainet::SKAINET_BUILD {

// Of 32 registers, an integer tile takes 24 for its partial sums and totals, and a float tile 24
// for its sums. Twelve chains hide a latency of 4 on two pipes.
constexpr int kTileVectors = 2, kIntegerTileVectors = 2;
constexpr int kIntegerTileRows = 6;
constexpr int kFloatTileRows = 12;
constexpr int kMostDirectRows = 4;

INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE float reduce_sum(Floats x) { return _mm512_reduce_add_ps(x); }
INLINE float reduce_max(Floats x) { return _mm512_reduce_max_ps(x); }
INLINE bool any_greater(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }

INLINE Floats load_halves(const uint16_t* p) {
  return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i*)p));
}
INLINE void store_halves(uint16_t* p, Floats x) {
  _mm256_storeu_si256((__m256i*)p, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
INLINE Floats low_halves(Words x) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)x)); }
INLINE Ints load_bytes(const int8_t* p) {
  return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i*)p));
}
INLINE void store_bytes(int8_t* p, Ints x) {
  _mm_storeu_si128((__m128i*)p, _mm512_cvtepi32_epi8((__m512i)x));
}

// Transposes 4 x 4 words within each quarter of four vectors.
INLINE void transpose_quarters(const __m512i* rows, Words* out) {
  __m512i a = _mm512_unpacklo_epi32(rows[0], rows[1]), b = _mm512_unpacklo_epi32(rows[2], rows[3]);
  __m512i c = _mm512_unpackhi_epi32(rows[0], rows[1]), d = _mm512_unpackhi_epi32(rows[2], rows[3]);
  out[0] = (Words)_mm512_unpacklo_epi64(a, b);
  out[1] = (Words)_mm512_unpackhi_epi64(a, b);
  out[2] = (Words)_mm512_unpacklo_epi64(c, d);
  out[3] = (Words)_mm512_unpackhi_epi64(c, d);
}

constexpr int kWidestColumns = 32;  // whole lines are no faster: rows are seldom aligned to them

template <int kBytes>
INLINE void load_columns(const uint8_t* p, size_t stride, Words* out) {
  __m512i rows[kBytes / 16][4];
  UNROLLED_FOR (int i = 0; i < 4; i++, p += stride) {
    asm("" : "+r"(p));  // or GCC keeps sixteen offsets, on the stack
    const uint8_t *a = p, *b = p + 4 * stride, *c = p + 8 * stride, *d = p + 12 * stride;
    if constexpr (kBytes == 16) {
      auto at = [](const uint8_t* row) { return _mm_loadu_si128((const __m128i*)row); };
      __m512i half = _mm512_inserti32x4(_mm512_castsi128_si512(at(a)), at(b), 1);
      rows[0][i] = _mm512_inserti32x4(_mm512_inserti32x4(half, at(c), 2), at(d), 3);
    } else {
      auto at = [](const uint8_t* row) { return _mm256_loadu_si256((const __m256i*)row); };
      __m512i ab = _mm512_inserti64x4(_mm512_castsi256_si512(at(a)), at(b), 1);
      __m512i cd = _mm512_inserti64x4(_mm512_castsi256_si512(at(c)), at(d), 1);
      rows[0][i] = _mm512_shuffle_i32x4(ab, cd, 0x88);
      rows[1][i] = _mm512_shuffle_i32x4(ab, cd, 0xdd);
    }
  }
  UNROLLED_FOR (int i = 0; i < kBytes / 16; i++) transpose_quarters(rows[i], out + 4 * i);
}

INLINE Words lookup(const int8_t* table, Words indices) {
  __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i*)table));
  return (Words)_mm512_shuffle_epi8(entries, (__m512i)indices);
}

// A tree of permutations, each of which looks 32 indices up among 64 entries.
template <int kEntries>
INLINE Words look_up_pairs(const uint16_t* table, Words indices) {
  if constexpr (kEntries == 64) {
    return (Words)_mm512_permutex2var_epi16(_mm512_loadu_si512(table), (__m512i)indices,
                                            _mm512_loadu_si512(table + 32));
  } else {
    constexpr int kHalf = kEntries / 2;
    __mmask32 is_high = _mm512_test_epi16_mask((__m512i)indices, _mm512_set1_epi16(kHalf));
    return (Words)_mm512_mask_blend_epi16(is_high, (__m512i)look_up_pairs<kHalf>(table, indices),
                                          (__m512i)look_up_pairs<kHalf>(table + kHalf, indices));
  }
}

// These are assembly because GCC 12 copies the accumulator around each of their intrinsics.
INLINE Ints dot_pairs(Ints sum, Words a, Words b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

constexpr bool kSignedDot = false;

template <int kMaxCode>
struct Dot : WideDot {
  INLINE static Ints add(Ints partial, Words codes, Words x) {
    asm("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(codes), "v"(x));
    return partial;
  }
  INLINE static Ints add_splat(Ints partial, Words codes, const int8_t* four) {
    const auto& x = *reinterpret_cast<const int8_t (*)[4]>(four);
    asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(partial) : "v"(codes), "m"(x));
    return partial;
  }
};

#ifdef __AVX512BF16__
#define SKAINET_DOT_BFLOATS
// sum + the dot product of the two BF16 in each lane, at twice the rate of `fma`.
INLINE Floats dot_bfloats(Floats sum, Words a, Words b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
INLINE void store_bfloats(uint16_t* p, Floats x) {
  _mm256_storeu_si256((__m256i*)p, (__m256i)_mm512_cvtneps_pbh(x));
}
#endif

}  // namespace skainet::SKAINET_BUILD
