// From rows of a mapped matrix to vectors that hold a row in each lane: a span is transposed as
// plain bytes, and the encoding then picks its fields out of them.
#pragma once

#include "kernels/matmul/encodings.h"

namespace skainet::SKAINET_BUILD {

constexpr int kOverread =
    kWidestColumns;  // fewer bytes than this are read past a span, and ignored

// A span of kLanes rows.
struct RowSpans {
  const uint8_t* data;
  size_t stride;
};

template <class E>
struct Packing {
  using Panel = typename E::Panel;
  using Scheme = typename Panel::Scheme;
  static constexpr bool kIsDense = E::kSize < 32;
  static constexpr int kSpan = Panel::Span::kSize;
  static constexpr int kSpanBytes = kSpan / E::kSize * E::kBytes;
  static constexpr int kPaddedBytes = ceil_div(kSpanBytes, 16) * 16;

  static constexpr int bytes_of(int columns) { return columns * E::kBytes / E::kSize; }
  static constexpr int cost(int columns) { return ceil_div(bytes_of(columns), 16) * kCostOfColumn; }

  // Stores `size` columns in a panel.
  [[gnu::noinline]] static void pack(RowSpans rows, int size, Panel& panel, Lookahead& shared) {
    Lookahead lookahead = shared;  // in registers
    if constexpr (kIsDense) {
      for_steps(rows, size, 0, lookahead,
                [&](auto vector, int i) ALWAYS_INLINE { panel.vectors[i] = vector; });
    } else {
      for_blocks(rows, size, lookahead, [&](Block block, int index) ALWAYS_INLINE {
        panel.scales[index] = E::scales(block);
        // Eight at a time, as a store between two reads of a codebook makes the compiler read
        // twice.
        UNROLLED_FOR (int first = 0; first < Panel::kWords; first += 8) {
          Words codes[8];
          UNROLLED_FOR (int i = 0; i < 8; i++) codes[i] = Scheme::stored(E::code(block, first + i));
          Scheme::arrange(codes);
          UNROLLED_FOR (int i = 0; i < 8; i++) panel.codes[index][first + i] = codes[i];
        }
      });
    }
    lookahead.end_span();
    shared = lookahead;
  }

  // Multiplies `size` columns straight from registers. For a few rows, storing a panel and loading
  // it again would cost more than the products do.
  template <int kRows>
  INLINE static void multiply(RowSpans rows, int size, const typename Panel::Span* x,
                              Floats (&sums)[kRows][1], Lookahead& lookahead) {
    if constexpr (kIsDense) {
      for_steps(rows, size, kRows, lookahead, [&](auto vector, int i) ALWAYS_INLINE {
        UNROLLED_FOR (int t = 0; t < kRows; t++) {
          sums[t][0] =
              Scheme::step(sums[t][0], vector, splat_word(x[t].values + i * Scheme::kPerStep));
        }
      });
    } else {
      for_blocks(rows, size, lookahead, [&](Block block, int index) ALWAYS_INLINE {
        typename Scheme::Scales decoded = E::scales(block);
        auto code = [&](int, int i) ALWAYS_INLINE { return Scheme::stored(E::code(block, i)); };
        auto scales = [&](int) ALWAYS_INLINE -> const auto& { return decoded; };
        Scheme::template multiply<kRows, 1, true>(sums, x, index, code, scales, lookahead);
      });
    }
  }

 private:
  template <int kBytes>
  INLINE static void transpose(RowSpans rows, int at, Words* words, Lookahead& lookahead) {
    lookahead.advance(kBytes / 16 * kCostOfColumn);
    load_columns<kBytes>(rows.data + at, rows.stride, words);
  }

  // body(vector, index) for each step of a dense encoding, which will add to `n_sums` sums.
  template <class Body>
  INLINE static void for_steps(RowSpans rows, int size, int n_sums, Lookahead& lookahead,
                               const Body& body) {
    constexpr int kPerWord = E::kSize / Scheme::kPerStep, kSteps = kWidestColumns / 4 * kPerWord;
    int n_steps = ceil_div(size, Scheme::kPerStep);
    auto take = [&](int first, int count) ALWAYS_INLINE {
      Words words[kWidestColumns / 4];
      transpose<kWidestColumns>(rows, first / kPerWord * 4, words, lookahead);
      lookahead.advance(kSteps * n_sums);
      UNROLLED_FOR (int i = 0; i < kSteps; i++) {
        if (i < count) body(E::vector(words[i / kPerWord], i % kPerWord), first + i);
      }
    };
    int first = 0;
    for (; first + kSteps <= n_steps; first += kSteps) take(first, kSteps);
    if (first < n_steps) take(first, n_steps - first);
  }

  // body(block, index) for each block. This is unrolled, and a block is transposed just before its
  // turn, so that its words stay in registers.
  template <class Body>
  INLINE static void for_blocks(RowSpans rows, int size, Lookahead& lookahead, const Body& body) {
    Words words[kPaddedBytes / 4];
    blocks_from<0, 0>(rows, size, words, lookahead, body);
  }

  template <int kBlock, int kLoaded, class Body>
  INLINE static void blocks_from(RowSpans rows, int size, Words* words, Lookahead& lookahead,
                                 const Body& body) {
    constexpr int kNext = kBlock + 1;
    if constexpr (kLoaded < kNext * E::kBytes) {
      constexpr int kBytes = kPaddedBytes - kLoaded >= kWidestColumns ? kWidestColumns : 16;
      transpose<kBytes>(rows, kLoaded, words + kLoaded / 4, lookahead);
      blocks_from<kBlock, kLoaded + kBytes>(rows, size, words, lookahead, body);
    } else {
      constexpr int kParts = E::kSize / Scheme::kSize;
      UNROLLED_FOR (int part = 0; part < kParts; part++) {
        body(Block{words, kBlock * E::kBytes, part}, kBlock * kParts + part);
      }
      if constexpr (kNext * E::kSize < kSpan) {
        if (kNext * E::kSize < size)
          blocks_from<kNext, kLoaded>(rows, size, words, lookahead, body);
      }
    }
  }
};

// A copy of a span, padded with zeros: for fewer than kLanes rows, or where no more may be read.
template <class E>
class Padded {
 public:
  [[gnu::noinline]] RowSpans fill(RowSpans rows, int n_rows, int size) {
    __builtin_memset(copy_, 0, sizeof copy_);
    for (int row = 0; row < min(n_rows, kLanes); row++) {
      __builtin_memcpy(copy_[row], rows.data + row * rows.stride, Packing<E>::bytes_of(size));
    }
    return {copy_[0], sizeof copy_[0]};
  }

 private:
  uint8_t copy_[kLanes][Packing<E>::kPaddedBytes];
};

}  // namespace skainet::SKAINET_BUILD
