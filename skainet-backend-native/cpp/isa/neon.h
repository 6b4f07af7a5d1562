// 64-bit Arm with the dot product extension (Cortex-A55 and A75, Apple M1, and later).
#pragma once

#include <arm_neon.h>

#define SKAINET_LANES 4
#include "isa/vectors.h"

namespace skainet::SKAINET_BUILD {

// Of 32 registers, a tile takes 24. It is wide because a broadcast costs a load of its own.
constexpr int kTileVectors = 4;
constexpr int kIntegerTileRows = 3;
constexpr int kFloatTileRows = 6;
constexpr int kMostDirectRows = 4;

INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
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

INLINE Words lookup(const int8_t* table, Words indices) {
  return (Words)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)indices);
}

template <int kEntries>
INLINE Words look_up_pairs(const uint16_t* table, Words indices) {
  return look_up_singly(table, indices);
}

INLINE Ints dot_pairs(Ints sum, Words a, Words b) {
  int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
  return sum + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

constexpr bool kSignedDot = true;

template <int kMaxCode>
struct Dot : WideDot {
  static_assert(kMaxCode < 128);
  INLINE static Ints add(Ints partial, Words codes, Words x) {
    return vdotq_s32(partial, (int8x16_t)codes, (int8x16_t)x);
  }
};

}  // namespace skainet::SKAINET_BUILD
