// What NEON needs to multiply four rows as they lie in memory. It is part of neon.h.
#pragma once

namespace skainet::SKAINET_BUILD {

// In each lane, the sum of one of four vectors.
INLINE Ints sum_each(const Ints* four) {
  return vpaddq_s32(vpaddq_s32(four[0], four[1]), vpaddq_s32(four[2], four[3]));
}

// Reads four rows in order. This is assembly because compilers would spend an instruction on each
// address.
class RowReader {
 public:
  INLINE RowReader(const uint8_t* first, size_t stride) {
    asm volatile("" : "+r"(first) : : "memory");  // the rows are written by now, and will be read
    a_ = first, b_ = a_ + stride, c_ = b_ + stride, d_ = c_ + stride;
  }

  // The next F16 of each row, as a float in its lane.
  INLINE Floats halves() {
    float16x4_t x;
    asm volatile(
        "ldr %h0, [%1], #2\n ld1 {%0.h}[1], [%2], #2\n"
        "ld1 {%0.h}[2], [%3], #2\n ld1 {%0.h}[3], [%4], #2"
        : "=w"(x), "+r"(a_), "+r"(b_), "+r"(c_), "+r"(d_));
    return vcvt_f32_f16(x);
  }

  // The next four bytes of each row, in its lane. Only kBytes of them are passed.
  template <int kBytes>
  INLINE Words words() {
    Words x;
    asm volatile(
        "ld1 {%0.s}[0], [%1], %5\n ld1 {%0.s}[1], [%2], %5\n"
        "ld1 {%0.s}[2], [%3], %5\n ld1 {%0.s}[3], [%4], %5"
        : "=w"(x), "+&r"(a_), "+&r"(b_), "+&r"(c_), "+&r"(d_)
        : "r"(size_t{kBytes}));
    return x;
  }

  // The next kVectors vectors of each row, which are one or two.
  template <int kVectors>
  INLINE void read(Words (&x)[4][kVectors]) {
    if constexpr (kVectors == 1) {
      asm volatile(
          "ldr %q0, [%4], #16\n ldr %q1, [%5], #16\n ldr %q2, [%6], #16\n ldr %q3, [%7], #16"
          : "=w"(x[0][0]), "=w"(x[1][0]), "=w"(x[2][0]), "=w"(x[3][0]), "+r"(a_), "+r"(b_),
            "+r"(c_), "+r"(d_));
    } else {
      asm volatile(
          "ldp %q0, %q1, [%8], #32\n ldp %q2, %q3, [%9], #32\n"
          "ldp %q4, %q5, [%10], #32\n ldp %q6, %q7, [%11], #32"
          : "=w"(x[0][0]), "=w"(x[0][1]), "=w"(x[1][0]), "=w"(x[1][1]), "=w"(x[2][0]),
            "=w"(x[2][1]), "=w"(x[3][0]), "=w"(x[3][1]), "+r"(a_), "+r"(b_), "+r"(c_), "+r"(d_));
    }
  }

  // Nothing more is read until `x` is known. Otherwise clang reads all first, and spills it.
  INLINE void wait_for(Floats x) { asm volatile("" : : "w"(x)); }

 private:
  const uint8_t *a_, *b_, *c_, *d_;
};

}  // namespace skainet::SKAINET_BUILD
