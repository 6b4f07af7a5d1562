// Every encoding's struct, by its name. encodings/block.h says what such a struct does.
#pragma once

#include "kernels/matmul/encodings/codebooks.h"
#include "kernels/matmul/encodings/dense.h"
#include "kernels/matmul/encodings/large_blocks.h"

namespace skainet::SKAINET_BUILD {

// body.operator()<E>() for the struct of an encoding.
template <class Body>
INLINE void with_encoding(Encoding encoding, const Body& body) {
#define TRY(name) \
  if (encoding == Encoding::name) return body.template operator()<name>();
  SKAINET_ENCODINGS(TRY)
#undef TRY
}

}  // namespace skainet::SKAINET_BUILD
