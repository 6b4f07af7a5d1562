// The encodings that the kernels read. It is part of kernel_api.h.
#pragma once

#include <cstdint>

namespace skainet {

// Each name is GGUF's, and has a struct in kernels/matmul/encodings/.
// clang-format off
#define SKAINET_ENCODINGS(X)                      \
  X(F32) X(F16) X(BF16)                           \
  X(Q8_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1)         \
  X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K)         \
  X(IQ4_NL) X(IQ4_XS) X(MXFP4) X(NVFP4)           \
  X(Q1_0) X(Q2_0) X(TQ1_0) X(TQ2_0)               \
  X(IQ3_S) X(IQ3_XXS)                             \
  X(IQ2_S) X(IQ2_XS) X(IQ2_XXS) X(IQ1_S) X(IQ1_M)
// clang-format on

#define ENUMERATOR(name) name,
enum class Encoding { SKAINET_ENCODINGS(ENUMERATOR) };
#undef ENUMERATOR

// The table of an encoding whose blocks hold indices. codebooks.py says how an entry is packed.
struct alignas(64) Codebook {
  static constexpr int kMostEntries = 2048;
  uint16_t entries[kMostEntries + 1];  // one to spare, as a gather reads 32 bits
  int8_t values[16];                   // of each level, and then of each level negated
};

// By encoding. Python fills one before the first kernel that reads it, and it never changes again.
extern Codebook codebooks[];

}  // namespace skainet
