// Floats. A word holds kSize values, and gives the i-th of its vectors.
#pragma once

#include "kernels/matmul/encodings/block.h"

namespace skainet::SKAINET_BUILD {

struct F32 {
  static constexpr int kSize = 1, kBytes = 4, kMostDirectRows = 4;
  using Panel = DensePanel<FloatSteps>;
  INLINE static Floats vector(Words word, int) { return (Floats)word; }
};

struct F16 {
  static constexpr int kSize = 2, kBytes = 4, kMostDirectRows = 4;
  using Panel = DensePanel<FloatSteps>;
  INLINE static Floats vector(Words word, int i) { return low_halves(word >> 16 * i); }
};

struct BF16 {
  static constexpr int kSize = 2, kBytes = 4, kMostDirectRows = 4;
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

}  // namespace skainet::SKAINET_BUILD
