// The ways in which integer codes and scales make up a block, and their arithmetic.
//
// `multiply` adds the product of one block with kRows activation rows to `sums`, for kVectors
// vectors of weight rows. It asks code(v, i) for the block's i-th four codes and scales(v) for its
// scales, so the same arithmetic runs on a stored panel and on bytes that are still in registers.
// The latter is kIsDirect: it needs constant indices, and no rows follow its own. `block` counts
// within the span.
#pragma once

#include <type_traits>

#include "kernels/matmul/layouts.h"
#include "kernels/matmul/lookahead.h"

namespace skainet::SKAINET_BUILD {

// Codes from 0 to kMaxCode that stand for code - kGivenOffset, or signed ones. Where the CPU's dot
// product takes no signed codes, they are stored with an offset of 128. Where it goes by lane, a
// panel holds them with no offset, so that sums start from zero.
template <int kMaxCode, int kGivenOffset>
struct Codes {
  static constexpr bool kIsShifted = kMaxCode == kSignedCodes && !kSignedDot;
  static constexpr int kOffset = kIsShifted ? 128 : kGivenOffset;
  using Product = Dot<kIsShifted ? 255 : kMaxCode>;

  template <bool kIsDirect>
  static constexpr int kOffsetLeft = kIsByLane && !kIsDirect ? 0 : kOffset;

  INLINE static Words stored(Words four) { return kIsShifted ? four ^ 0x80808080 : four; }

  // Turns eight vectors of stored codes into what a panel holds.
  INLINE static void arrange(Words* eight) {
    if constexpr (kIsByLane) {
      UNROLLED_FOR (int i = 0; i < 8; i++) eight[i] = (Words)((Bytes)eight[i] - uint8_t{kOffset});
    }
    if constexpr (Product::kWordsTogether > 1) {
      UNROLLED_FOR (int i = 0; i < 8; i += Product::kWordsTogether) Product::interleave(eight + i);
    }
  }

  // What a code in a panel stands for.
  static float number(uint8_t code) {
    if constexpr (kIsByLane) return static_cast<int8_t>(code);
    return (kMaxCode == kSignedCodes && !kIsShifted ? static_cast<int8_t>(code) : code) - kOffset;
  }

  // A group's sum starts from minus the offset times its activations, which takes no multiplier.
  template <int kGroupSize, bool kIsDirect, class Span>
  INLINE static Ints start_of(int group, const Span& x) {
    if constexpr (kOffsetLeft<kIsDirect> == 0) {
      return Ints{};
#ifdef SKAINET_BY_LANE
    } else if constexpr (kGroupSize == 16) {
      return splat_scaled(x.negated_partials, group, kOffset);
#endif
    } else {
      const int32_t* partials = x.negated_partials + group * (kGroupSize / 16);
      Ints negated = (Ints)splat_word(partials);
      if constexpr (kGroupSize == 32) {
        static_assert(Product::kIsWide);
        negated += (Ints)splat_word(partials + 1);
      }
      return Product::times(negated, kOffset);
    }
  }

  // Adds the products of kWords words, from `first` on, to the partial sums of a tile.
  template <int kWords, bool kIsDirect, int kRows, int kVectors, class Span, class Code>
  INLINE static void add_products(Ints (&partial)[kRows][kVectors], const Span* x, int column,
                                  const Code& code, int first) {
    if constexpr (kIsByLane) {
      auto word = [&](int v, int i) ALWAYS_INLINE { return code(v, first + i); };
      auto inputs = [&](int t) ALWAYS_INLINE { return x[t].codes + column; };
      if constexpr (Product::kWordsTogether > 1 && !kIsDirect) {
        Product::template add_panel_tile<kWords>(partial, word, inputs);
      } else {
        Product::template add_tile<kWords>(partial, word, inputs);
      }
    } else {
      UNROLLED_FOR (int i = 0; i < kWords; i++)
        FOR_TILE (t, v) {
          const int8_t* inputs = x[t].codes + column + 4 * i;
          if constexpr (kVectors == 1 && requires { Product::add_splat; }) {
            partial[t][v] = Product::add_splat(partial[t][v], code(v, first + i), inputs);
          } else {
            partial[t][v] = Product::add(partial[t][v], code(v, first + i), splat_word(inputs));
          }
        }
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

  template <int kRows, int kVectors, bool kIsDirect, class Sums, class Code, class ScalesOf>
  INLINE static void multiply(Sums& sums, const Span* x, int block, const Code& code,
                              const ScalesOf& scales, Lookahead& lookahead) {
    lookahead.advance(cost_of_32(kRows * kVectors));
    if constexpr (!kIsDirect) prefetch_next_rows<kRows, 8>(x, block);
    Ints dots[kRows][kVectors];
    constexpr int kOffset = Base::template kOffsetLeft<kIsDirect>;
    FOR_TILE (t, v) dots[t][v] = (Ints)(splat_word(x[t].negated_sums + block) * kOffset);
    if constexpr (Product::kIsWide) {
      Base::template add_products<8, kIsDirect>(dots, x, 32 * block, code, 0);
    } else {
      UNROLLED_FOR (int word = 0; word < 8; word += Product::kRun) {
        Ints partial[kRows][kVectors] = {};
        Base::template add_products<Product::kRun, kIsDirect>(partial, x, 32 * block + 4 * word,
                                                              code, word);
        FOR_TILE (t, v) dots[t][v] = Product::widen(dots[t][v], partial[t][v]);
      }
    }
    FOR_TILE (t, v) {
      Floats product = scaled(dots[t][v], scales(v), x[t].negated_sums + block);
      sums[t][v] = fma(product, splat(x[t].scales[block]), sums[t][v]);
    }
  }

  // A block's product, but for the activations' scale.
  INLINE static Floats scaled(Ints dot, const Scales& scales, const int32_t* negated_sum) {
    Floats product = to_floats(dot) * scales.scale;
    if constexpr (kHasMinimums) {
      product = fma(-to_floats((Ints)splat_word(negated_sum)), scales.minimum, product);
    }
    return product;
  }
};

// Blocks of 256, in groups with integer scales:
//   weight = scale * group scale * (code - offset) - minimum_scale * group minimum.
// A block is summed in int32: at most 256 * 127 * (63 * 128 or 255 * 32), which is under 2^29.
template <int kGroupSize, int kMaxCode, int kGivenOffset, bool kHasMinimums = false>
struct Groups : Codes<kMaxCode, kGivenOffset> {
  using Base = Codes<kMaxCode, kGivenOffset>;
  using Product = typename Base::Product;
  using Span = std::conditional_t<kHasMinimums, Q8WithSums, Q8WithPartials>;
  static constexpr int kSize = 256;
  static constexpr int kGroups = kSize / kGroupSize;

  struct GroupScales {
    Floats scale;
    Ints factors[kGroups];

    GroupScales() = default;
    template <class OfGroup>
    INLINE GroupScales(Floats scale, const OfGroup& group_scale) : scale(scale) {
      UNROLLED_FOR (int g = 0; g < kGroups; g++) factors[g] = Product::factor(group_scale(g));
    }
  };
  struct ScalesAndMinimums : GroupScales {
    Floats minimum_scale;
    Words minimums[kGroups / 2];  // pairs of int16

    ScalesAndMinimums() = default;
    template <class OfGroup, class MinimumOfGroup>
    INLINE ScalesAndMinimums(Floats scale, const OfGroup& group_scale, Floats minimum_scale,
                             const MinimumOfGroup& minimum)
        : GroupScales(scale, group_scale), minimum_scale(minimum_scale) {
      UNROLLED_FOR (int pair = 0; pair < kGroups / 2; pair++) {
        minimums[pair] = (Words)minimum(2 * pair) | (Words)minimum(2 * pair + 1) << 16;
      }
    }
  };
  using Scales = std::conditional_t<kHasMinimums, ScalesAndMinimums, GroupScales>;

  static float value(const Scales& scales, int i, uint8_t code) {
    int group = i / kGroupSize;
    auto factor = static_cast<int16_t>(scales.factors[group][0]);
    float scaled = scales.scale[0] * factor * Base::number(code);
    if constexpr (kHasMinimums) {
      auto minimum = static_cast<int16_t>(scales.minimums[group / 2][0] >> (group % 2 * 16));
      scaled -= scales.minimum_scale[0] * minimum;
    }
    return scaled;
  }

  template <int kRows, int kVectors, bool kIsDirect, class Sums, class Code, class ScalesOf>
  INLINE static void multiply(Sums& sums, const Span* x, int /* block */, const Code& code,
                              const ScalesOf& scales, Lookahead& lookahead) {
    Ints totals[kRows][kVectors] = {};
    auto add_32 = [&](int part) ALWAYS_INLINE {
      lookahead.advance(cost_of_32(kRows * kVectors));
      if constexpr (!kIsDirect) prefetch_next_rows<kRows, 8>(x, part);
      UNROLLED_FOR (int word = 0; word < 8; word += kRun) {
        int group = part * (32 / kGroupSize) + 4 * word / kGroupSize;
        Ints partial[kRows][kVectors];
        FOR_TILE (t, v) partial[t][v] = Base::template start_of<kGroupSize, kIsDirect>(group, x[t]);
        Base::template add_products<kRun, kIsDirect>(partial, x, 32 * part + 4 * word, code,
                                                     8 * part + word);
        FOR_TILE (t, v) {
          totals[t][v] =
              Product::widen_scaled(totals[t][v], partial[t][v], scales(v).factors[group]);
        }
      }
    };
    if constexpr (kIsDirect) {
      UNROLLED_FOR (int part = 0; part < 8; part++) add_32(part);
    } else {
      ROLLED_FOR (int part = 0; part < 8; part++) add_32(part);
    }
    FOR_TILE (t, v)
      sums[t][v] = fma(scaled(totals[t][v], scales(v), x[t]), splat(x[t].scale), sums[t][v]);
  }

 private:
  // With an offset, a run is a whole group: around zero its sums fit even pairs of int16.
  static constexpr int kRun =
      Base::kOffset || Product::kRun > kGroupSize / 4 ? kGroupSize / 4 : Product::kRun;
  static_assert(Product::kIsWide || 2 * kRun * Base::kOffset * 127 <= INT16_MAX);

  INLINE static Floats scaled(Ints total, const Scales& scales, const Span& x) {
    Floats product = scales.scale * to_floats(total);
    if constexpr (kHasMinimums) {
      const int16_t* group_sums = kGroupSize == 16 ? x.sums_of_16 : x.sums_of_32;
      Ints terms{};
      UNROLLED_FOR (int pair = 0; pair < kGroups / 2; pair++) {
        terms = dot_pairs(terms, scales.minimums[pair], splat_word(group_sums + 2 * pair));
      }
      product = fma(-scales.minimum_scale, to_floats(terms), product);
    }
    return product;
  }
};

// Blocks of 64, in groups of 16 with float scales: weight = group scale * (code - offset).
template <int kMaxCode, int kGivenOffset>
struct FloatGroups : Codes<kMaxCode, kGivenOffset> {
  using Base = Codes<kMaxCode, kGivenOffset>;
  using Product = typename Base::Product;
  using Span = Q8WithPartials;
  static constexpr int kSize = 64, kGroups = 4;
  static_assert(Product::kRun >= 4);

  struct Scales {
    Floats of_group[kGroups];

    Scales() = default;
    template <class OfGroup>
    INLINE explicit Scales(const OfGroup& scale) {
      UNROLLED_FOR (int g = 0; g < kGroups; g++) of_group[g] = scale(g);
    }
  };

  static float value(const Scales& scales, int i, uint8_t code) {
    return scales.of_group[i / 16][0] * Base::number(code);
  }

  template <int kRows, int kVectors, bool kIsDirect, class Sums, class Code, class ScalesOf>
  INLINE static void multiply(Sums& sums, const Span* x, int block, const Code& code,
                              const ScalesOf& scales, Lookahead& lookahead) {
    lookahead.advance(2 * cost_of_32(kRows * kVectors));
    if constexpr (!kIsDirect) prefetch_next_rows<kRows, 4>(x, block);
    Floats totals[kRows][kVectors] = {};
    UNROLLED_FOR (int g = 0; g < kGroups; g++) {
      int group = kGroups * block + g;
      Ints partial[kRows][kVectors];
      FOR_TILE (t, v) partial[t][v] = Base::template start_of<16, kIsDirect>(group, x[t]);
      Base::template add_products<4, kIsDirect>(partial, x, 16 * group, code, 4 * g);
      FOR_TILE (t, v) {
        Floats dot = to_floats(Product::widen(Ints{}, partial[t][v]));
        totals[t][v] = fma(dot, scales(v).of_group[g], totals[t][v]);
      }
    }
    FOR_TILE (t, v) sums[t][v] = fma(totals[t][v], splat(x[t].scale), sums[t][v]);
  }
};

template <class Scheme>
constexpr bool kHasFewScales = false;
template <int kMaxCode, int kOffset, bool kHasMinimums>
constexpr bool kHasFewScales<Groups<32, kMaxCode, kOffset, kHasMinimums>> = true;

}  // namespace skainet::SKAINET_BUILD
