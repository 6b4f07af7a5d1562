// The encodings that the kernels read. It is part of kernel_api.h.
#pragma once

namespace skainet {

// Each name is GGUF's, and has a struct in kernels/matmul/encodings.h.
// clang-format off
#define SKAINET_ENCODINGS(X)                      \
  X(F32) X(F16) X(BF16)                           \
  X(Q8_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1)         \
  X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K)         \
  X(IQ4_NL) X(IQ4_XS) X(MXFP4)
// clang-format on

#define ENUMERATOR(name) name,
enum class Encoding { SKAINET_ENCODINGS(ENUMERATOR) };
#undef ENUMERATOR

}  // namespace skainet
