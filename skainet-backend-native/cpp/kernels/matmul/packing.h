// From rows of a mapped matrix to a panel in L1: transpose a span, then let the encoding unpack it.
#pragma once

#include "kernels/matmul/encodings.h"

namespace skainet::SKAINET_BUILD {

template <class E>
struct Packing {
  using Panel = typename E::Panel;
  static constexpr int kSpan = Panel::Span::kSize;
  static constexpr int kSpanBytes = kSpan / E::kSize * E::kBytes;
  static constexpr int kPaddedBytes = ceil_div(kSpanBytes, 16) * 16;

  static constexpr int bytes_of(int columns) { return columns * E::kBytes / E::kSize; }

  // `size` columns of kLanes rows. Up to 15 bytes past each row's span are read, and ignored.
  INLINE static void pack(const uint8_t* rows, size_t stride, int size, Panel& panel,
                          Lookahead& lookahead) {
    Words words[kPaddedBytes / 4];
    for (int at = 0; at < bytes_of(size); at += 16) {
      lookahead.tick();
      load_columns(rows + at, stride, words + at / 4);
    }
    if constexpr (E::kSize < 32) {
      for (int i = 0; i * E::kSize < size; i++) E::unpack(Block{words + i, 0}, i, panel);
    } else {
      UNROLL
      for (int i = 0; i < kSpan / E::kSize; i++) {
        if (i == 0 || i * E::kSize < size) E::unpack(Block{words, i * E::kBytes}, i, panel);
      }
    }
  }

  // The same through a copy padded with zeros, for fewer rows or where no more may be read.
  [[gnu::noinline]] static void pack_edge(const uint8_t* rows, size_t stride, int n_rows, int size,
                                          Panel& panel) {
    uint8_t copy[kLanes][kPaddedBytes] = {};
    for (int row = 0; row < min(n_rows, kLanes); row++) {
      __builtin_memcpy(copy[row], rows + row * stride, bytes_of(size));
    }
    Lookahead nothing({copy[0], 0}, 1);
    pack(copy[0], kPaddedBytes, size, panel, nothing);
  }
};

}  // namespace skainet::SKAINET_BUILD
