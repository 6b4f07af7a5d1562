// How a build that multiplies by lane takes a few activation rows through a run of spans. Its
// vectors are short, so what is done for each span or block weighs far more than on x86.
#pragma once

#include "kernels/matmul/packing.h"

#ifdef SKAINET_BY_LANE

namespace skainet::SKAINET_BUILD {

// Each call of `multiply` adds the product of the rows' next span, of `size` columns, to `sums`.
template <class E, int kRows>
class SpanRun {
 public:
  INLINE explicit SpanRun(RowSpans rows) : rows_(rows) {}

  INLINE void multiply(int size, const typename E::Panel::Span* x, Floats (&sums)[kRows][1],
                       Lookahead& lookahead) {
    RowSpans rows = rows_;
    rows_.data += Packing<E>::kSpanBytes;
    if constexpr (Packing<E>::kIsDense) {
      if (size == FloatSpan::kSize) return multiply_floats(rows, x, sums);
    }
    Packing<E>::multiply(rows, size, x, sums, lookahead);
  }

 private:
  static constexpr int kSteps = 4 * E::kSize;  // of a dense encoding, in 16 bytes

  INLINE static void multiply_floats(RowSpans rows, const FloatSpan* x, Floats (&sums)[kRows][1]) {
    for (ptrdiff_t first = 0; first < FloatSpan::kSize; first += kSteps, rows.data += 16) {
      Floats vectors[kSteps];
      load_vectors(rows, vectors);
      UNROLLED_FOR (int step = 0; step < kSteps; step += 4) {
        auto vector = [&](int, int i) ALWAYS_INLINE { return vectors[step + i]; };
        auto four = [&](int t) ALWAYS_INLINE { return load(x[t].values + first + step); };
        fma_tile(sums, vector, four);
      }
    }
  }

  INLINE static void load_vectors(RowSpans rows, Floats* vectors) {
    if constexpr (std::is_same_v<E, F16>) {
      load_half_columns(rows.data, rows.stride, vectors);
    } else {
      Words words[4];
      load_columns<16>(rows.data, rows.stride, words);
      UNROLLED_FOR (int i = 0; i < kSteps; i++)
        vectors[i] = E::vector(words[i / E::kSize], i % E::kSize);
    }
  }

  RowSpans rows_;
};

// One activation row, and blocks of 32 that are read as they lie: summing across the lanes costs
// less than transposing the codes. A block's sum is an exact integer either way, so the bits are
// those of `Blocks::multiply`.
template <class E>
  requires(E::kHeadBytes > 0)
class SpanRun<E, 1> {
 public:
  INLINE explicit SpanRun(RowSpans rows) : rows_(rows.data, rows.stride) {}

  INLINE void multiply(int size, const Q8Blocks* x, Floats (&sums)[1][1], Lookahead&) {
    if (size < Q8Blocks::kSize) {
      ROLLED_FOR (int block = 0; block < size / 32; block++) {
        add_block<0>(*x, block, (Ints)splat_word(x->negated_sums + block), splat(x->scales[block]),
                     sums[0][0]);
      }
      return;
    }
    UNROLLED_FOR (int first = 0; first < 8; first += kLanes) {
      Ints negated_sums;
      __builtin_memcpy(&negated_sums, x->negated_sums + first, sizeof negated_sums);
      Floats x_scales = load(x->scales + first);
      for_lanes([&]<int kLane>() ALWAYS_INLINE {
        add_block<kLane>(*x, first + kLane, negated_sums, x_scales, sums[0][0]);
      });
    }
  }

 private:
  using Scheme = typename E::Panel::Scheme;
  static constexpr int kVectors = (E::kBytes - E::kHeadBytes) / 16;

  // The block's negated sum and scale of `x` are also in lane kLane of the two vectors.
  template <int kLane>
  INLINE void add_block(const Q8Blocks& x, int block, Ints negated_sums, Floats x_scales,
                        Floats& sum) {
    typename E::Scales scales = read_scales();
    Ints dots = read_products(x.codes + 32 * block);
    if constexpr (Scheme::kOffset != 0) {
      dots = add_by_lane<kLane>(dots, Ints{} + Scheme::kOffset, negated_sums);
    }
    sum = add_by_lane<kLane>(sum, Scheme::scaled(dots, scales, x.negated_sums + block), x_scales);
    rows_.wait_for(sum);
  }

  INLINE typename E::Scales read_scales() {
    if constexpr (E::kHeadBytes == 2) {
      return {rows_.halves()};
    } else {
      Words heads = rows_.words<E::kHeadBytes>();
      return E::scales(Block{&heads, 0});
    }
  }

  INLINE Ints read_products(const int8_t* x) {
    Words bytes[kLanes][kVectors];
    rows_.read(bytes);
    Loaded<2> inputs(x);
    UNROLLED_FOR (int row = 0; row < kLanes; row++) {
      // Where the encoding asks for a word, it gets that word and the next three.
      Words words[5] = {bytes[row][0], {}, {}, {}, bytes[row][kVectors - 1]};
      Block codes{words, -E::kHeadBytes};
      running_[row] =
          Scheme::Product::add_32(running_[row], E::code(codes, 0), E::code(codes, 4), inputs);
    }
    Words before = so_far_;
    so_far_ = (Words)sum_each(running_);
    return (Ints)(so_far_ - before);
  }

  RowReader rows_;
  // The sums run on from block to block, and may wrap around: one subtraction is cheaper than
  // clearing four vectors.
  Ints running_[kLanes] = {};
  Words so_far_{};
};

}  // namespace skainet::SKAINET_BUILD

#endif
