// AVX2 with FMA and F16C (Haswell, Zen and later), and with AVX-VNNI where the build has it.
#pragma once

#include <immintrin.h>

#define SKAINET_LANES 8
#include "isa/vectors.h"

namespace skainet::SKAINET_BUILD {

// Of 16 registers, a float tile takes 12 for its sums. An integer tile keeps its partial sums in
// registers and lets its totals, which it touches once a group, live in memory.
constexpr int kTileVectors = 2, kIntegerTileVectors = 2;
constexpr int kFloatTileRows = 6;
constexpr int kMostDirectRows = 4;
#ifdef __AVXVNNI__
constexpr int kIntegerTileRows = 5;
#else
constexpr int kIntegerTileRows = 4;
#endif

INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE float reduce_sum(Floats x) {
  __m128 half = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  half = _mm_add_ps(half, _mm_movehl_ps(half, half));
  return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}
INLINE float reduce_max(Floats x) {
  __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  half = _mm_max_ps(half, _mm_movehl_ps(half, half));
  return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}
INLINE bool any_greater(Floats a, Floats b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ));
}

INLINE Floats load_halves(const uint16_t* p) {
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)p));
}
INLINE void store_halves(uint16_t* p, Floats x) {
  _mm_storeu_si128((__m128i*)p, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
INLINE Floats low_halves(Words x) {
  __m256i low = (__m256i)(x & 0xffff);
  return _mm256_cvtph_ps(
      _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}
INLINE Ints load_bytes(const int8_t* p) {
  return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i*)p));
}
INLINE void store_bytes(int8_t* p, Ints x) {
  __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  _mm_storel_epi64((__m128i*)p, _mm_packs_epi16(shorts, shorts));
}

constexpr int kWidestColumns = 16;

template <int kBytes>
INLINE void load_columns(const uint8_t* p, size_t stride, Words* out) {
  __m256i rows[4];
  UNROLLED_FOR (int i = 0; i < 4; i++) {
    rows[i] = _mm256_loadu2_m128i((const __m128i*)(p + (4 + i) * stride),
                                  (const __m128i*)(p + i * stride));
  }
  __m256i a = _mm256_unpacklo_epi32(rows[0], rows[1]), b = _mm256_unpacklo_epi32(rows[2], rows[3]);
  __m256i c = _mm256_unpackhi_epi32(rows[0], rows[1]), d = _mm256_unpackhi_epi32(rows[2], rows[3]);
  out[0] = (Words)_mm256_unpacklo_epi64(a, b);
  out[1] = (Words)_mm256_unpackhi_epi64(a, b);
  out[2] = (Words)_mm256_unpacklo_epi64(c, d);
  out[3] = (Words)_mm256_unpackhi_epi64(c, d);
}

INLINE Words lookup(const int8_t* table, Words indices) {
  __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*)table));
  return (Words)_mm256_shuffle_epi8(entries, (__m256i)indices);
}

template <int kEntries>
INLINE Words look_up_pairs(const uint16_t* table, Words indices) {
  auto gather = [&](Words at) ALWAYS_INLINE {
    // Assembly, to keep the indices out of ymm4, which qemu 7.2 takes for no index.
    __m256i found{}, wanted = _mm256_set1_epi32(-1);
    asm("vpgatherdd %1, (%3,%2,2), %0"
        : "+&x"(found), "+&x"(wanted)
        : "x"(at), "r"(table)
        : "xmm4");
    return found;
  };
  return (Words)_mm256_blend_epi16(gather(indices & 0xffff),
                                   _mm256_slli_epi32(gather(indices >> 16), 16), 0xaa);
}

INLINE Ints dot_pairs(Ints sum, Words a, Words b) {
  return sum + (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#ifdef __AVXVNNI__

constexpr bool kSignedDot = false;

template <int kMaxCode>
struct Dot : WideDot {
  INLINE static Ints add(Ints partial, Words codes, Words x) {
    // Assembly because GCC 12 copies the accumulator around the intrinsic.
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(partial) : "x"(codes), "x"(x));
    return partial;
  }
};

#else

constexpr bool kSignedDot = true;

// Partial sums are pairs of int16, so the larger the codes, the sooner they must be widened.
template <int kMaxCode>
struct Dot {
  static constexpr bool kIsWide = false;
  static constexpr int kWordsTogether = 1;
  static constexpr int kRun = kMaxCode == kSignedCodes ? 1
                              : kMaxCode < 16          ? 8
                              : kMaxCode < 32          ? 4
                                                       : 2;
  static_assert(kRun * kMaxCode * 2 * 127 <= INT16_MAX);

  INLINE static Ints add(Ints partial, Words codes, Words x) {
    __m256i a = (__m256i)codes, b = (__m256i)x;
    if constexpr (kMaxCode == kSignedCodes) {
      return (Ints)_mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a));
    }
    partial = (Ints)_mm256_add_epi16((__m256i)partial, _mm256_maddubs_epi16(a, b));
    asm("" : "+x"(partial));  // or GCC regroups the additions and spills every product
    return partial;
  }
  INLINE static Ints factor(Ints scale) {
    return (Ints)((Words)scale << 16 | ((Words)scale & 0xffff));
  }
  INLINE static Ints times(Ints partial, int16_t by) {
    using Shorts = uint16_t __attribute__((vector_size(32)));
    return (Ints)((Shorts)partial * static_cast<uint16_t>(by));
  }
  INLINE static Ints widen(Ints total, Ints partial) {
    total = dot_pairs(total, (Words)partial, Words{} + 0x10001);
    asm("" : "+x"(total));  // as in `add`; without it, Q8_0 is a tenth slower
    return total;
  }
  INLINE static Ints widen_scaled(Ints total, Ints partial, Ints by) {
    return dot_pairs(total, (Words)partial, (Words)by);
  }
};

#endif

}  // namespace skainet::SKAINET_BUILD
