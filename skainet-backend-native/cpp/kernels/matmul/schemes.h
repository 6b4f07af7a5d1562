// The two ways in which integer codes and scales make up a block, and their arithmetic.
//
// `multiply` adds the product of one block with kRows activation rows to `sums`, for kVectors
// vectors of weight rows. It asks code(v, i) for the block's i-th four codes and scales(v) for its
// scales, so the same arithmetic runs on a stored panel and on bytes that are still in registers.
// The latter need constant indices, and say so with kUnrolled. `block` counts within the span.
#pragma once

#include <type_traits>

#include "kernels/matmul/layouts.h"
#include "kernels/matmul/lookahead.h"

namespace skainet::SKAINET_BUILD {

// Codes from 0 to kMaxCode that stand for code - kGivenOffset, or signed ones. Where the CPU's dot
// product takes no signed codes, they are stored with an offset of 128.
template <int kMaxCode, int kGivenOffset>
struct Codes {
  static constexpr bool kIsShifted = kMaxCode == kSignedCodes && !kSignedDot;
  static constexpr int kOffset = kIsShifted ? 128 : kGivenOffset;
  using Product = Dot<kIsShifted ? 255 : kMaxCode>;

  INLINE static Words stored(Words four) { return kIsShifted ? four ^ 0x80808080 : four; }

  static float number(uint8_t code) {
    return (kMaxCode == kSignedCodes && !kIsShifted ? static_cast<int8_t>(code) : code) - kOffset;
  }

  // Adds the products of kWords words, from `first` on, to the partial sums of a tile.
  template <int kWords, int kRows, int kVectors, class Span, class Code>
  INLINE static void add_products(Ints (&partial)[kRows][kVectors], const Span* x, int column,
                                  const Code& code, int first) {
    UNROLLED_FOR (int i = 0; i < kWords; i++)
      FOR_TILE (t, v) {
        Words inputs = splat_word(x[t].codes + column + 4 * i);
        partial[t][v] = Product::add(partial[t][v], code(v, first + i), inputs);
      }
  }
};

// Blocks of 32: weight = scale * (code - offset) + minimum.
template <int kMaxCode, int kGivenOffset, bool kHasMinimums = false>
struct Blocks : Codes<kMaxCode, kGivenOffset> {
  using Base = Codes<kMaxCode, kGivenOffset>;
  using Product = typename Base::Product;
  using Span = Q8Blocks;
  static constexpr int kSize = 32;

  struct Scale {
    Floats scale;
  };
  struct ScaleAndMinimum {
    Floats scale, minimum;
  };
  using Scales = std::conditional_t<kHasMinimums, ScaleAndMinimum, Scale>;

  static float value(const Scales& scales, int, uint8_t code) {
    float scaled = scales.scale[0] * Base::number(code);
    if constexpr (kHasMinimums) scaled += scales.minimum[0];
    return scaled;
  }

  template <int kRows, int kVectors, bool kUnrolled, class Sums, class Code, class ScalesOf>
  INLINE static void multiply(Sums& sums, const Span* x, int block, const Code& code,
                              const ScalesOf& scales, Lookahead& lookahead) {
    lookahead.advance(cost_of_32(kRows * kVectors));
    Ints dots[kRows][kVectors];
    FOR_TILE (t, v) dots[t][v] = (Ints)(splat_word(x[t].negated_sums + block) * Base::kOffset);
    if constexpr (Product::kIsWide) {
      Base::template add_products<8>(dots, x, 32 * block, code, 0);
    } else {
      UNROLLED_FOR (int word = 0; word < 8; word += Product::kRun) {
        Ints partial[kRows][kVectors] = {};
        Base::template add_products<Product::kRun>(partial, x, 32 * block + 4 * word, code, word);
        FOR_TILE (t, v) dots[t][v] = Product::widen(dots[t][v], partial[t][v]);
      }
    }
    FOR_TILE (t, v) {
      Floats product = to_floats(dots[t][v]) * scales(v).scale;
      if constexpr (kHasMinimums) {
        Floats negated_sum = to_floats((Ints)splat_word(x[t].negated_sums + block));
        product = fma(-negated_sum, scales(v).minimum, product);
      }
      sums[t][v] = fma(product, splat(x[t].scales[block]), sums[t][v]);
    }
  }
};

// Blocks of 256, in groups with integer scales:
//   weight = scale * group scale * (code - offset) - minimum_scale * group minimum.
// A block is summed in int32: at most 256 * 127 * (63 * 128 or 255 * 32), which is under 2^29.
template <int kGroupSize, int kMaxCode, int kGivenOffset, bool kHasMinimums = false>
struct Groups : Codes<kMaxCode, kGivenOffset> {
  using Base = Codes<kMaxCode, kGivenOffset>;
  using Product = typename Base::Product;
  using Span = Q8Span;
  static constexpr int kSize = 256;
  static constexpr int kGroups = kSize / kGroupSize;

  struct Scales {
    Floats scale, minimum_scale;
    Ints factors[kGroups];
    // What each group's sum of activations is multiplied by, as pairs of int16: its minimum, or
    // else its scale times minus the offset.
    Words per_sum[kGroups / 2];

    template <class OfGroup>
    INLINE Scales(Floats scale, const OfGroup& group_scale) : scale(scale) {
      UNROLLED_FOR (int g = 0; g < kGroups; g++) factors[g] = Product::factor(group_scale(g));
      set_per_sum([&](int g) ALWAYS_INLINE { return group_scale(g) * -Base::kOffset; });
    }
    template <class OfGroup, class MinimumOfGroup>
    INLINE Scales(Floats scale, const OfGroup& group_scale, Floats minimum_scale,
                  const MinimumOfGroup& group_minimum)
        : Scales(scale, group_scale) {
      this->minimum_scale = minimum_scale;
      set_per_sum(group_minimum);
    }
    Scales() = default;

    template <class OfGroup>
    INLINE void set_per_sum(const OfGroup& term) {
      UNROLLED_FOR (int pair = 0; pair < kGroups / 2; pair++) {
        per_sum[pair] = ((Words)term(2 * pair) & 0xffff) | (Words)term(2 * pair + 1) << 16;
      }
    }
  };

  static float value(const Scales& scales, int i, uint8_t code) {
    int group = i / kGroupSize;
    auto factor = static_cast<int16_t>(scales.factors[group][0]);
    auto minimum = static_cast<int16_t>(scales.per_sum[group / 2][0] >> (group % 2 * 16));
    float scaled = scales.scale[0] * factor * Base::number(code);
    return kHasMinimums ? scaled - scales.minimum_scale[0] * minimum : scaled;
  }

  template <int kRows, int kVectors, bool kUnrolled, class Sums, class Code, class ScalesOf>
  INLINE static void multiply(Sums& sums, const Span* x, int /* block */, const Code& code,
                              const ScalesOf& scales, Lookahead& lookahead) {
    constexpr int kRun = Product::kRun < kGroupSize / 4 ? Product::kRun : kGroupSize / 4;
    Ints totals[kRows][kVectors] = {};
    auto add_32 = [&](int part) ALWAYS_INLINE {
      lookahead.advance(cost_of_32(kRows * kVectors));
      UNROLLED_FOR (int word = 0; word < 8; word += kRun) {
        Ints partial[kRows][kVectors] = {};
        Base::template add_products<kRun>(partial, x, 32 * part + 4 * word, code, 8 * part + word);
        int group = part * (32 / kGroupSize) + 4 * word / kGroupSize;
        FOR_TILE (t, v) {
          totals[t][v] =
              Product::widen_scaled(totals[t][v], partial[t][v], scales(v).factors[group]);
        }
      }
    };
    if constexpr (kUnrolled) {
      UNROLLED_FOR (int part = 0; part < 8; part++) add_32(part);
    } else {
      ROLLED_FOR (int part = 0; part < 8; part++) add_32(part);
    }
    FOR_TILE (t, v)
      sums[t][v] = fma(scaled(totals[t][v], scales(v), x[t]), splat(x[t].scale), sums[t][v]);
  }

 private:
  INLINE static Floats scaled(Ints total, const Scales& scales, const Span& x) {
    if constexpr (!kHasMinimums && Base::kOffset == 0) return scales.scale * to_floats(total);
    const int16_t* group_sums = kGroupSize == 16 ? x.sums_of_16 : x.sums_of_32;
    Ints terms = kHasMinimums ? Ints{} : total;
    UNROLLED_FOR (int pair = 0; pair < kGroups / 2; pair++) {
      terms = dot_pairs(terms, scales.per_sum[pair], splat_word(group_sums + 2 * pair));
    }
    if constexpr (!kHasMinimums) return scales.scale * to_floats(terms);
    return fma(-scales.minimum_scale, to_floats(terms), scales.scale * to_floats(total));
  }
};

template <class Scheme>
constexpr bool kHasFewScales = false;
template <int kMaxCode, int kOffset, bool kHasMinimums>
constexpr bool kHasFewScales<Groups<32, kMaxCode, kOffset, kHasMinimums>> = true;

}  // namespace skainet::SKAINET_BUILD
