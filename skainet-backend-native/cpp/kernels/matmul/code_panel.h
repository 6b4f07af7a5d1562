// The panel of a quantised encoding: 256 codes of each row, four to a lane, and their scales.
// dense_panels.h says what a panel does.
#pragma once

#include "kernels/matmul/dense_panels.h"
#include "kernels/matmul/schemes.h"

namespace skainet::SKAINET_BUILD {

template <class SchemeOfCodes>
struct CodePanel {
  using Scheme = SchemeOfCodes;
  using Span = typename Scheme::Span;
  static constexpr int kMostRows = kIntegerTileRows;
  static constexpr int kBlocks = Span::kSize / Scheme::kSize, kWords = Scheme::kSize / 4;
  static constexpr int cost(int columns, int n_sums) { return columns / 32 * cost_of_32(n_sums); }
  Words codes[kBlocks][kWords];
  typename Scheme::Scales scales[kBlocks];

  float value(int i) const {
    int block = i / Scheme::kSize, within = i % Scheme::kSize;
    int word = within / 4, lane = word % Scheme::Product::kWordsTogether;
    return Scheme::value(scales[block], within, codes[block][word - lane][lane] >> (i % 4 * 8));
  }

  template <int kRows>
  INLINE static void multiply(const CodePanel* panels, const Span* x, int size, TileRow* sums,
                              Lookahead& lookahead) {
    if constexpr (kIntegerTileVectors == kTileVectors) {
      multiply_from<kRows>(0, panels, x, size, sums, lookahead);
    } else {
      ROLLED_FOR (int first = 0; first < kTileVectors; first += kIntegerTileVectors)
        multiply_from<kRows>(first, panels + first, x, size, sums, lookahead);
    }
  }

 private:
  // One register tile, whose sums are those from vector `first` on.
  template <int kRows>
  INLINE static void multiply_from(int first, const CodePanel* panels, const Span* x, int size,
                                   TileRow* sums, Lookahead& lookahead) {
    constexpr int kVectors = kIntegerTileVectors;
    auto add_block = [&](auto& to, int block) ALWAYS_INLINE {
      const Words* codes[kVectors];
      UNROLLED_FOR (int v = 0; v < kVectors; v++) {
        codes[v] = panels[v].codes[block];
        if constexpr (kIsByLane) asm("" : "+r"(codes[v]));  // loads of pairs have short offsets
      }
      auto code = [&](int v, int i)
                      ALWAYS_INLINE { return kIsByLane ? codes[v][i] : panels[v].codes[block][i]; };
      auto scales = [&](int v) ALWAYS_INLINE -> const auto& { return panels[v].scales[block]; };
      Scheme::template multiply<kRows, kVectors, false>(to, x, block, code, scales, lookahead);
    };
    if constexpr (kBlocks == 1 && kVectors == kTileVectors) {
      add_block(sums, 0);
    } else {
      Floats tile[kRows][kVectors];
      FOR_TILE (t, v) tile[t][v] = sums[t][first + v];
      for (int block = 0; block < size / Scheme::kSize; block++) add_block(tile, block);
      FOR_TILE (t, v) sums[t][first + v] = tile[t][v];
    }
  }
};

}  // namespace skainet::SKAINET_BUILD
