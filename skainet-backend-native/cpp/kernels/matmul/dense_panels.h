// A panel is one span of kLanes weight rows, decoded so that each lane holds a row. It multiplies,
// and knows no encoding. These are the panels of floats; code_panel.h has those of integers.
//
// `multiply<kRows>` takes kTileVectors panels and the same span of kRows activation rows, and adds
// their products to `sums`. Each lane sums by itself, in the order of the columns, so there is no
// horizontal step and the result does not depend on kRows. `value` decodes lane 0.
#pragma once

#include "kernels/matmul/layouts.h"
#include "kernels/matmul/lookahead.h"

namespace skainet::SKAINET_BUILD {

using TileRow = Floats[kTileVectors];

// The arithmetic of a dense encoding: a vector of weights covers kPerStep columns.
struct FloatSteps {
  using Span = FloatSpan;
  using Vector = Floats;
  static constexpr int kPerStep = 1;
  INLINE static Floats step(Floats sum, Floats weights, Words x) {
    return fma(weights, (Floats)x, sum);
  }
  static float value(Floats weights, int) { return weights[0]; }
};

#ifdef SKAINET_DOT_BFLOATS
struct BfloatSteps {
  using Span = BfloatSpan;
  using Vector = Words;
  static constexpr int kPerStep = 2;
  INLINE static Floats step(Floats sum, Words weights, Words x) {
    return dot_bfloats(sum, weights, x);
  }
  static float value(Words weights, int i) { return ((Floats)(weights >> (i * 16) << 16))[0]; }
};
#endif

template <class Steps>
struct DensePanel {
  using Scheme = Steps;
  using Span = typename Steps::Span;
  static constexpr int kMostRows = kFloatTileRows, kPerStep = Steps::kPerStep;
  static constexpr int cost(int columns, int n_sums) { return columns / kPerStep * n_sums; }
  typename Steps::Vector vectors[Span::kSize / kPerStep];

  float value(int i) const { return Steps::value(vectors[i / kPerStep], i % kPerStep); }

  template <int kRows>
  INLINE static void multiply(const DensePanel* panels, const Span* x, int size, TileRow* sums,
                              Lookahead& lookahead) {
    constexpr int kVectors = kTileVectors, kRun = 8;
    Floats tile[kRows][kVectors];
    FOR_TILE (t, v) tile[t][v] = sums[t][v];
    auto step = [&](ptrdiff_t i) ALWAYS_INLINE {
      prefetch_next_rows<kRows, Span::kSize / kPerStep>(x, i);
      FOR_TILE (t, v) {
        tile[t][v] =
            Steps::step(tile[t][v], panels[v].vectors[i], splat_word(x[t].values + i * kPerStep));
      }
    };
    ptrdiff_t n_steps = ceil_div(size, kPerStep);
    ptrdiff_t i = 0;
#ifdef SKAINET_BY_LANE
    lookahead.advance(cost(size / 4 * 4, kRows * kVectors));
    for (; i + 4 <= n_steps; i += 4) {
      prefetch_next_rows<kRows, Span::kSize / 4>(x, i / 4);
      fma_tile(
          tile, [&](int v, int j) ALWAYS_INLINE { return panels[v].vectors[i + j]; },
          [&](int t) ALWAYS_INLINE { return load(x[t].values + i); });
    }
#endif
    while (i < n_steps) {
      lookahead.advance(cost(kRun * kPerStep, kRows * kVectors));
      for (ptrdiff_t end = min(n_steps, i + kRun); i < end; i++) step(i);
    }
    FOR_TILE (t, v) sums[t][v] = tile[t][v];
  }
};

}  // namespace skainet::SKAINET_BUILD
