// 64-bit Arm: any (Raspberry Pi 4), with dot products (Cortex-A55 and A75, Apple M1), and with
// 8-bit matrix products as well (Cortex-A510 and A710, Graviton 3, Apple M2, and later).
#pragma once

#include <arm_neon.h>

#define SKAINET_LANES 4
#define SKAINET_BY_LANE
#include "isa/vectors.h"

namespace skainet::SKAINET_BUILD {

// Of 32 registers, a float tile takes 20 for its sums, and one for four activations of each row.
// An integer tile has partial sums too, so it takes its panels two at a time. More rows skip the
// panel where that saves the most: `smull` costs far more than a panel does, and `smmla` needs one.
constexpr int kTileVectors = 4, kIntegerTileVectors = 2;
constexpr int kFloatTileRows = 5;
#if defined(__ARM_FEATURE_MATMUL_INT8)
constexpr int kIntegerTileRows = 4, kMostDirectRows = 2;
#elif defined(__ARM_FEATURE_DOTPROD)
constexpr int kIntegerTileRows = 4, kMostDirectRows = 4;
#else
constexpr int kIntegerTileRows = 3, kMostDirectRows = 1;
#endif

// body.operator()<lane>() for each lane, as an instruction needs it as a constant.
template <class Body>
INLINE void for_lanes(const Body& body) {
  body.template operator()<0>(), body.template operator()<1>();
  body.template operator()<2>(), body.template operator()<3>();
}

INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

// sum + a * b[kLane]. These are assembly because compilers broadcast the lane, or load it alone.
template <int kLane>
INLINE Floats add_by_lane(Floats sum, Floats a, Floats b) {
  asm("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(sum) : "w"(a), "w"(b), "i"(kLane));
  return sum;
}
template <int kLane>
INLINE Ints add_by_lane(Ints sum, Ints a, Ints b) {
  asm("mla %0.4s, %1.4s, %2.s[%3]" : "+w"(sum) : "w"(a), "w"(b), "i"(kLane));
  return sum;
}

// factor * p[i] in every lane, for a constant i. Four neighbours share a load and a product.
INLINE Ints splat_scaled(const int32_t* p, int i, int factor) {
  Ints four = vld1q_s32(p + (i & ~3)) * factor;
  asm("" : "+w"(four));  // or the compiler loads each by itself
  return Ints{} + four[i & 3];
}

// tile[t][v] += four(t)[i] * vector(v, i), for i from 0 to 3.
template <int kRows, int kVectors, class Vector, class Four>
INLINE void fma_tile(Floats (&tile)[kRows][kVectors], const Vector& vector, const Four& four) {
  Floats x[kRows];
  UNROLLED_FOR (int t = 0; t < kRows; t++) x[t] = four(t);
  for_lanes([&]<int kLane>() ALWAYS_INLINE {
    Floats row[kVectors];
    UNROLLED_FOR (int v = 0; v < kVectors; v++) row[v] = vector(v, kLane);
    FOR_TILE (t, v) tile[t][v] = add_by_lane<kLane>(tile[t][v], row[v], x[t]);
  });
}

INLINE float reduce_sum(Floats x) { return vaddvq_f32(x); }
INLINE float reduce_max(Floats x) { return vmaxvq_f32(x); }
INLINE bool any_greater(Floats a, Floats b) { return vmaxvq_u32(vcgtq_f32(a, b)); }

INLINE Floats load_halves(const uint16_t* p) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
}
INLINE void store_halves(uint16_t* p, Floats x) {
  vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}
INLINE Floats low_halves(Words x) { return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(x))); }
INLINE Ints load_bytes(const int8_t* p) {
  int32_t four;
  __builtin_memcpy(&four, p, 4);
  return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(four)))));
}
INLINE void store_bytes(int8_t* p, Ints x) {
  int16x4_t shorts = vmovn_s32(x);
  int8x8_t bytes = vmovn_s16(vcombine_s16(shorts, shorts));
  __builtin_memcpy(p, &bytes, 4);
}

// The i-th four of sixteen F16 or int8, as floats. Neighbours share their load.
INLINE Floats quarter_of(const uint16_t* sixteen, int i) {
  float16x8_t eight = vreinterpretq_f16_u16(vld1q_u16(sixteen + i / 2 * 8));
  return i % 2 ? vcvt_high_f32_f16(eight) : vcvt_f32_f16(vget_low_f16(eight));
}
INLINE Floats quarter_of(const int8_t* sixteen, int i) {
  int8x16_t all = vld1q_s8(sixteen);
  int16x8_t eight = i / 2 ? vmovl_high_s8(all) : vmovl_s8(vget_low_s8(all));
  return vcvtq_f32_s32(i % 2 ? vmovl_high_s16(eight) : vmovl_s16(vget_low_s16(eight)));
}

constexpr int kWidestColumns = 16;

template <int kBytes>
INLINE void load_columns(const uint8_t* p, size_t stride, Words* out) {
  uint32x4_t rows[4];
  UNROLLED_FOR (int i = 0; i < 4; i++) rows[i] = vreinterpretq_u32_u8(vld1q_u8(p + i * stride));
  uint32x4_t a = vzip1q_u32(rows[0], rows[2]), b = vzip1q_u32(rows[1], rows[3]);
  uint32x4_t c = vzip2q_u32(rows[0], rows[2]), d = vzip2q_u32(rows[1], rows[3]);
  out[0] = vzip1q_u32(a, b);
  out[1] = vzip2q_u32(a, b);
  out[2] = vzip1q_u32(c, d);
  out[3] = vzip2q_u32(c, d);
}

// Eight F16 of four rows; out[i] holds each row's i-th.
INLINE void load_half_columns(const uint8_t* p, size_t stride, Floats* out) {
  uint16x8_t rows[4];
  UNROLLED_FOR (int i = 0; i < 4; i++) rows[i] = vreinterpretq_u16_u8(vld1q_u8(p + i * stride));
  uint16x8_t a = vzip1q_u16(rows[0], rows[2]), b = vzip1q_u16(rows[1], rows[3]);
  uint16x8_t c = vzip2q_u16(rows[0], rows[2]), d = vzip2q_u16(rows[1], rows[3]);
  uint16x8_t pairs[4] = {vzip1q_u16(a, b), vzip2q_u16(a, b), vzip1q_u16(c, d), vzip2q_u16(c, d)};
  UNROLLED_FOR (int i = 0; i < 4; i++) {
    float16x8_t two = vreinterpretq_f16_u16(pairs[i]);
    out[2 * i] = vcvt_f32_f16(vget_low_f16(two)), out[2 * i + 1] = vcvt_high_f32_f16(two);
  }
}

INLINE Words lookup(const int8_t* table, Words indices) {
  return (Words)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)indices);
}

// In the integer registers, four at a time, as each move to or from a vector is slow.
template <int kEntries>
INLINE Words look_up_pairs(const uint16_t* table, Words indices) {
  // Each step is pinned, or GCC regroups them into a quarter more instructions.
  auto pinned = [](uint64_t x) ALWAYS_INLINE {
    asm("" : "+r"(x));
    return x;
  };
  auto four = [&](uint64_t at) ALWAYS_INLINE {
    uint64_t found = 0;
    UNROLLED_FOR (int bit = 0; bit < 64; bit += 16) {
      found = pinned(found | pinned(table[pinned(at >> bit & 0xffff)]) << bit);
    }
    return found;
  };
  auto halves = (uint64x2_t)indices;
  return (Words)uint64x2_t{four(pinned(halves[0])), four(pinned(halves[1]))};
}

// Of each lane's first or second uint16, the bytes' low nibbles and then their high ones.
INLINE Words spread_nibbles(Words pairs, int which) {
  auto low = (uint16x8_t)(pairs & 0x0f0f0f0f), high = (uint16x8_t)((Bytes)pairs >> 4);
  return (Words)(which ? vtrn2q_u16(low, high) : vtrn1q_u16(low, high));
}

// Sets the top bit of each byte, which is clear, if an odd number of the others are set.
INLINE Words with_parity(Words seven) {
  return (Words)vsliq_n_u8((uint8x16_t)seven, vcntq_u8((uint8x16_t)seven), 7);
}

// In each byte of `levels`, sets bit 3 if byte `index` of the lane's `flags` has the bit of `bits`.
INLINE Words mark_flagged(Words levels, Words flags, int index, uint32_t bits) {
  Words places = Words{0, 0x04040404, 0x08080808, 0x0c0c0c0c} + index * 0x01010101;
  uint8x16_t is_set =
      vtstq_u8(vqtbl1q_u8((uint8x16_t)flags, (uint8x16_t)places), (uint8x16_t)(Words{} + bits));
  return (Words)vbslq_u8(vdupq_n_u8(8), is_set, (uint8x16_t)levels);
}

INLINE Ints dot_pairs(Ints sum, Words a, Words b) {
  int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
  return sum + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

}  // namespace skainet::SKAINET_BUILD

#include "isa/neon_dots.h"
#include "isa/neon_rows.h"
