// Panels: one span of kLanes weight rows, decoded so that each lane holds a row. An encoding fills
// a panel, and knows nothing more; a panel multiplies, and knows no encoding.
//
// `multiply<kRows>` takes kTileVectors panels and the same span of kRows activation rows, and adds
// their products to `sums`. Each lane sums by itself, in the order of the columns, so there is no
// horizontal step and the result does not depend on kRows. `value` decodes lane 0.
#pragma once

#include "kernels/matmul/layouts.h"
#include "kernels/matmul/lookahead.h"

namespace skainet::SKAINET_BUILD {

using TileRow = Floats[kTileVectors];

// Every (activation row t, vector v) of a register tile.
#define FOR_TILE(t, v)                   \
  UNROLL                                 \
  for (int t = 0; t < kRows; t++) UNROLL \
  for (int v = 0; v < kTileVectors; v++)

// --- Dense --------------------------------------------------------------------------------------

// Each vector of `columns` covers kPerStep columns, which Self::step multiplies.
template <class Self, class Layout, class Vector, int kPerStep>
struct DensePanel {
  using Span = Layout;
  static constexpr int kMostRows = kFloatTileRows;
  static constexpr int kColumnsPerTick = 16 * kPerStep;
  Vector columns[Span::kSize / kPerStep];

  template <int kRows>
  INLINE static void multiply(const Self* panels, const Span* x, int size, TileRow* sums,
                              Lookahead& lookahead) {
    Floats tile[kRows][kTileVectors];
    FOR_TILE(t, v) tile[t][v] = sums[t][v];
    for (int start = 0; start < size; start += kColumnsPerTick) {
      lookahead.tick();
      for (int i = start; i < min(size, start + kColumnsPerTick); i += kPerStep) {
        FOR_TILE(t, v) {
          Vector weights = panels[v].columns[static_cast<unsigned>(i) / kPerStep];
          tile[t][v] = Self::step(tile[t][v], weights, splat_word(x[t].values + i));
        }
      }
    }
    FOR_TILE(t, v) sums[t][v] = tile[t][v];
  }
};

struct FloatPanel : DensePanel<FloatPanel, FloatSpan, Floats, 1> {
  INLINE static Floats step(Floats sum, Floats weights, Words x) {
    return fma(weights, (Floats)x, sum);
  }
  float value(int i) const { return columns[i][0]; }
};

#ifdef SKAINET_DOT_BFLOATS
struct BfloatPanel : DensePanel<BfloatPanel, BfloatSpan, Words, 2> {
  INLINE static Floats step(Floats sum, Words weights, Words x) {
    return dot_bfloats(sum, weights, x);
  }
  float value(int i) const { return ((Floats)(columns[i / 2] >> (i % 2 * 16) << 16))[0]; }
};
#endif

// --- Quantised ----------------------------------------------------------------------------------

// 256 codes of each row, four to a lane, each standing for code - kOffset. Where the CPU's dot
// product wants unsigned codes, signed ones are stored with an offset of 128.
template <int kMaxCodeGiven, int kOffsetGiven>
struct Codes {
  static constexpr bool kIsShifted = kMaxCodeGiven == kSignedCodes && !kSignedDot;
  static constexpr int kOffset = kIsShifted ? 128 : kOffsetGiven;
  using Product = Dot<kIsShifted ? 255 : kMaxCodeGiven>;
  Words words[64];

  INLINE void set(int index, Words four) { words[index] = kIsShifted ? four ^ 0x80808080 : four; }

  float value(int i) const {
    uint32_t code = words[i / 4][0] >> (i % 4 * 8) & 255;
    int number = kMaxCodeGiven == kSignedCodes && !kIsShifted ? static_cast<int8_t>(code) : code;
    return static_cast<float>(number - kOffset);
  }
};

// Adds the products of kWords words, from `first` on, to the partial sums of a tile.
template <int kWords, int kRows, class Panel>
INLINE void add_products(const Panel* panels, const typename Panel::Span* x, int first,
                         Ints (&partial)[kRows][kTileVectors]) {
  UNROLL
  for (int i = 0; i < kWords; i++) FOR_TILE(t, v) {
      Words codes = (panels[v].codes.words + first)[i];
      partial[t][v] =
          Panel::Product::add(partial[t][v], codes, splat_word(x[t].codes + 4 * first + 4 * i));
    }
}

// Blocks of 32 with a float scale: weight = scale * (code - offset) + minimum.
template <int kMaxCode, int kOffset, bool kHasMinimums = false>
struct BlockPanel {
  using Span = Q8Blocks;
  using Product = typename Codes<kMaxCode, kOffset>::Product;
  static constexpr int kMostRows = kIntegerTileRows;
  static constexpr int kColumnsPerTick = 32;
  Codes<kMaxCode, kOffset> codes;
  Floats scales[8];
  Floats minimums[kHasMinimums ? 8 : 1];

  float value(int i) const {
    return scales[i / 32][0] * codes.value(i) + (kHasMinimums ? minimums[i / 32][0] : 0.0f);
  }

  template <int kRows>
  INLINE static void multiply(const BlockPanel* panels, const Span* x, int size, TileRow* sums,
                              Lookahead& lookahead) {
    constexpr bool kIsOneRun = Product::kIsWide;
    Floats tile[kRows][kTileVectors];
    FOR_TILE(t, v) tile[t][v] = sums[t][v];
    for (int block = 0; block < size / 32; block++) {
      lookahead.tick();
      Ints dots[kRows][kTileVectors];
      FOR_TILE(t, v) {
        dots[t][v] = (Ints)(splat_word(x[t].negated_sums + block) * decltype(codes)::kOffset);
      }
      if constexpr (kIsOneRun) {
        add_products<8>(panels, x, 8 * block, dots);
      } else {
        UNROLL
        for (int run = 0; run < 8; run += Product::kRun) {
          Ints partial[kRows][kTileVectors] = {};
          add_products<Product::kRun>(panels, x, 8 * block + run, partial);
          FOR_TILE(t, v) dots[t][v] = Product::widen(dots[t][v], partial[t][v]);
        }
      }
      FOR_TILE(t, v) {
        Floats product = to_floats(dots[t][v]) * panels[v].scales[block];
        if constexpr (kHasMinimums) {
          Floats negated_sum = to_floats((Ints)splat_word(x[t].negated_sums + block));
          product = fma(-negated_sum, panels[v].minimums[block], product);
        }
        tile[t][v] = fma(product, splat(x[t].scales[block]), tile[t][v]);
      }
    }
    FOR_TILE(t, v) sums[t][v] = tile[t][v];
  }
};

// A block of 256 in groups with integer scales:
//   weight = scale * group scale * (code - offset) - minimum_scale * group minimum.
// The block is summed in int32: at most 256 * 127 * (63 * 128 or 255 * 32), which is under 2^29.
template <int kGroupSize, int kMaxCode, int kOffset, bool kHasMinimums = false>
struct GroupPanel {
  using Span = Q8Span;
  using Product = typename Codes<kMaxCode, kOffset>::Product;
  static constexpr int kMostRows = kIntegerTileRows;
  static constexpr int kColumnsPerTick = 32;
  static constexpr int kGroups = 256 / kGroupSize;
  Codes<kMaxCode, kOffset> codes;
  Floats scale, minimum_scale;

  // Groups are set in pairs, from an even one on.
  INLINE void set_scales(int group, Ints first, Ints second) {
    factors_[group] = Product::factor(first);
    factors_[group + 1] = Product::factor(second);
    constexpr int kStored = decltype(codes)::kOffset;
    if constexpr (!kHasMinimums) set_minimums(group, first * -kStored, second * -kStored);
  }
  INLINE void set_minimums(int group, Ints first, Ints second) {
    per_sum_[group / 2] = ((Words)first & 0xffff) | (Words)second << 16;
  }

  float value(int i) const {
    int group = i / kGroupSize;
    float scaled = scale[0] * static_cast<int16_t>(factors_[group][0]) * codes.value(i);
    auto minimum = static_cast<int16_t>(per_sum_[group / 2][0] >> (group % 2 * 16));
    return kHasMinimums ? scaled - minimum_scale[0] * minimum : scaled;
  }

  template <int kRows>
  INLINE static void multiply(const GroupPanel* panels, const Span* x, int, TileRow* sums,
                              Lookahead& lookahead) {
    constexpr int kRun = Product::kRun < kGroupSize / 4 ? Product::kRun : kGroupSize / 4;
    Ints totals[kRows][kTileVectors] = {};
    _Pragma("GCC unroll 1") for (int part = 0; part < 8; part++) {
      lookahead.tick();
      UNROLL
      for (int run = 0; run < 8; run += kRun) {
        Ints partial[kRows][kTileVectors] = {};
        add_products<kRun>(panels, x, 8 * part + run, partial);
        int group = part * (32 / kGroupSize) + 4 * run / kGroupSize;
        FOR_TILE(t, v) {
          totals[t][v] =
              Product::widen_scaled(totals[t][v], partial[t][v], panels[v].factors_[group]);
        }
      }
    }
    FOR_TILE(t, v) {
      sums[t][v] = fma(panels[v].finish(totals[t][v], x[t]), splat(x[t].scale), sums[t][v]);
    }
  }

 private:
  Ints factors_[kGroups];
  // What each group's sum of activations is multiplied by, as pairs of int16: its minimum, or
  // else its scale times minus the offset.
  Words per_sum_[kGroups / 2];

  INLINE Floats finish(Ints total, const Span& x) const {
    if constexpr (!kHasMinimums && decltype(codes)::kOffset == 0) return scale * to_floats(total);
    const int16_t* group_sums = kGroupSize == 16 ? x.sums_of_16 : x.sums_of_32;
    Ints terms = kHasMinimums ? Ints{} : total;
    UNROLL
    for (int pair = 0; pair < kGroups / 2; pair++) {
      terms = dot_pairs(terms, per_sum_[pair], splat_word(group_sums + 2 * pair));
    }
    if constexpr (!kHasMinimums) return scale * to_floats(terms);
    return fma(-minimum_scale, to_floats(terms), scale * to_floats(total));
  }
};

}  // namespace skainet::SKAINET_BUILD
