// Activations as the tiles read them. A row is cut into spans, and a prepared matrix holds span 0
// of every row, then span 1 of every row, so that a sweep over the rows reads in a straight line.
// `fill` takes a whole span, of which `size` values count; the others are zeros.
#pragma once

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {

struct FloatSpan {
  static constexpr Layout kLayout = Layout::floats;
  static constexpr int kSize = 128;  // so that a panel of floats takes a third of L1
  float values[kSize];

  void fill(const Floats* x, int) { __builtin_memcpy(values, x, sizeof values); }
};

#ifdef SKAINET_DOT_BFLOATS
struct BfloatSpan {
  static constexpr Layout kLayout = Layout::bfloats;
  static constexpr int kSize = 256;
  uint16_t values[kSize];

  void fill(const Floats* x, int) {
    for (int i = 0; i < kSize / kLanes; i++) store_bfloats(values + i * kLanes, x[i]);
  }
};
#endif

// The largest magnitude of kSize values; infinity if any is not finite.
template <int kSize>
INLINE float largest_of(const Floats* x) {
  Ints largest{};  // compared as integers, NaN is above infinity
  UNROLLED_FOR (int i = 0; i < kSize / kLanes; i++) largest = max(largest, (Ints)abs(x[i]));
  return reduce_max((Floats)min(largest, (Ints)splat(kInfinity)));
}

// NaN for values that are not finite, so that the fault reaches the logits.
INLINE float scale_for(float largest) {
  return largest < kInfinity ? largest / 127.0f : __builtin_nanf("");
}

// Writes codes = x * (127 / largest), rounded to even, and returns them summed lane by lane.
template <int kSize>
INLINE Ints write_codes(const Floats* x, float largest, int8_t* codes) {
  float factor = largest > 1e-36f ? 127.0f / largest : 0.0f;  // which must not overflow
  Words sums{};
  UNROLLED_FOR (int i = 0; i < kSize / kLanes; i++) {
    Ints rounded = nearest_ints(x[i] * factor);
    store_bytes(codes + i * kLanes, rounded);
    sums += (Words)rounded;
  }
  return (Ints)sums;
}

// Writes the codes of kSize values, and returns their scale.
template <int kSize>
INLINE float quantize(const Floats* x, int8_t* codes) {
  float largest = largest_of<kSize>(x);
  write_codes<kSize>(x, largest, codes);
  return scale_for(largest);
}

// out[i] = finish(the partial sum of the i-th 16 of 256 codes). Read as rows of 16 bytes, they need
// no horizontal step.
template <class Finish>
INLINE void sum_by_16(const int8_t* codes, int32_t* out, const Finish& finish) {
  UNROLLED_FOR (int first = 0; first < 16; first += kLanes) {
    Words columns[4];
    load_columns<16>(reinterpret_cast<const uint8_t*>(codes) + 16 * first, 16, columns);
    Ints partial{};
    UNROLLED_FOR (Words four : columns) partial = Dot<1>::add(partial, Words{} + 0x01010101, four);
    Ints finished = finish(partial);
    __builtin_memcpy(out + first, &finished, sizeof finished);
  }
}

INLINE void sum_by_16(const int8_t* codes, int32_t* sums) {
  sum_by_16(codes, sums, [](Ints partial) { return Dot<1>::widen(Ints{}, partial); });
}

// One scale for the span, for encodings whose groups have integer scales and minimums.
struct Q8WithSums {
  static constexpr Layout kLayout = Layout::q8_with_sums;
  static constexpr int kSize = 256;
  int8_t codes[kSize];
  int16_t sums_of_16[16];
  int16_t sums_of_32[8];
  float scale;

  void fill(const Floats* x, int) {
    scale = quantize<kSize>(x, codes);
    int32_t sums[16];
    sum_by_16(codes, sums);
    for (int i = 0; i < 16; i++) sums_of_16[i] = static_cast<int16_t>(sums[i]);
    for (int i = 0; i < 8; i++) sums_of_32[i] = static_cast<int16_t>(sums[2 * i] + sums[2 * i + 1]);
  }
};

// The same for groups without minimums. One span for both would be a fifth larger, and crowd L2.
struct Q8WithPartials {
  static constexpr Layout kLayout = Layout::q8_with_partials;
  static constexpr int kSize = 256;
  int8_t codes[kSize];
  int32_t negated_partials[16];  // of each 16 codes, in the form of a `Dot`'s partial sum
  float scale;

  void fill(const Floats* x, int) {
    scale = quantize<kSize>(x, codes);
    sum_by_16(codes, negated_partials, [](Ints partial) { return Dot<1>::times(partial, -1); });
  }
};

// A scale for each 32 values, for encodings whose blocks are that wide.
struct alignas(kCacheLine) Q8Blocks {
  static constexpr Layout kLayout = Layout::q8_per_32;
  static constexpr int kSize = 256;
  int8_t codes[kSize];
  float scales[8];
  int32_t negated_sums[8];

  void fill(const Floats* x, int size) {
    constexpr int kVectors = 32 / kLanes;
    float largest[8];  // all first, so that the blocks' waits overlap
    for (int i = 0; i < size / 32; i++) largest[i] = largest_of<32>(x + i * kVectors);
    for (int i = 0; i < size / 32; i++) {
      Ints sums = write_codes<32>(x + i * kVectors, largest[i], codes + 32 * i);
      scales[i] = scale_for(largest[i]);
      negated_sums[i] =
          largest[i] < kInfinity ? static_cast<int32_t>(-reduce_sum(to_floats(sums))) : 0;
    }
  }
};

// body.operator()<Span>() for the span type of a layout.
template <class Body>
INLINE auto with_layout(Layout layout, const Body& body) {
  if (layout == Layout::q8_with_sums) return body.template operator()<Q8WithSums>();
  if (layout == Layout::q8_with_partials) return body.template operator()<Q8WithPartials>();
  if (layout == Layout::q8_per_32) return body.template operator()<Q8Blocks>();
#ifdef SKAINET_DOT_BFLOATS
  if (layout == Layout::bfloats) return body.template operator()<BfloatSpan>();
#endif
  return body.template operator()<FloatSpan>();
}

}  // namespace skainet::SKAINET_BUILD
