// The vector types of a build, on which GCC and clang provide the ordinary operators.
//
// Each header beside this one sets SKAINET_LANES, includes this, and adds what operators cannot
// say:
//
//   fma, reduce_sum, reduce_max, any_greater
//   load_halves, store_halves    F16 in memory to and from floats
//   low_halves                   the F16 in the low half of each lane, as a float
//   load_bytes, store_bytes      int8 in memory to and from lanes, which must fit
//   load_columns<kBytes>         16 or kWidestColumns bytes of kLanes rows; out[i] holds each
//                                row's i-th 32 bits
//   lookup                       each byte, which is under 16, replaced by a table's entry
//   look_up_pairs<kEntries>      each uint16, which is under kEntries, replaced likewise
//   dot_pairs                    sum + the dot product of the two int16 in each lane
//   Dot<kMaxCode>                dot products of the four bytes in each lane, see below
//   kSignedDot                   whether Dot<kSignedCodes> exists
//   dot_bfloats, store_bfloats   only where the header defines SKAINET_DOT_BFLOATS
//   the sizes of the register tiles, and how many rows are too few to be worth a panel
//
// Dot<kMaxCode> multiplies codes from 0 to kMaxCode by activations from -127 to 127. `add` may be
// chained kRun times from zero; `widen` then adds the partial sums to an int32 total, and
// `widen_scaled` adds them times a factor that was made by `factor`. If kIsWide, partial sums are
// int32 already, so a chain may as well start from the total. If not, they wrap around, so a longer
// chain is right as long as its result fits. `times` multiplies them by a constant.
// Where one instruction can read four activations for all lanes and `add`, that is `add_splat`.
//
// NEON multiplies by one lane of a vector in place of a broadcast, so it takes whole register tiles
// and not single products. It defines SKAINET_BY_LANE, and adds:
//
//   for_lanes, add_by_lane       a product with one lane, whose number is a constant
//   fma_tile                     four steps of a tile of floats, in order
//   Dot::add_tile<kWords>        partial[t][v] += the products of code(v, i) with the i-th four of
//                                inputs(t), for each i. Codes may be less an offset, and so signed
//   Dot::add_panel_tile          the same, where a panel is to hold kWordsTogether words of a row
//                                side by side, as `interleave` puts them
//   Dot::add_32                  two `add`s, whose products may land in any lane
//   RowReader, sum_each          with that, a product of rows that are not transposed
//   and shorter ways to do common pairs of things, such as load_half_columns
#pragma once

#include <cstddef>
#include <cstdint>

#define INLINE [[gnu::always_inline]] inline
#ifdef __OPTIMIZE__
#define INLINE_IF_OPTIMISED INLINE
#else
#define INLINE_IF_OPTIMISED inline  // for what would swell a sanitizer's build
#endif
#define ALWAYS_INLINE __attribute__((always_inline))  // for lambdas
#define UNROLLED_FOR _Pragma("GCC unroll 64") for
#define ROLLED_FOR _Pragma("GCC unroll 1") for

// Every (row t, vector v) of a register tile of kRows by kVectors.
#define FOR_TILE(t, v)                     \
  UNROLLED_FOR (int t = 0; t < kRows; t++) \
    UNROLLED_FOR (int v = 0; v < kVectors; v++)

namespace skainet::SKAINET_BUILD {

#ifdef SKAINET_BY_LANE
constexpr bool kIsByLane = true;
#else
constexpr bool kIsByLane = false;
#endif

constexpr int kLanes = SKAINET_LANES;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(4 * kLanes)));

// `look_up_pairs` for a CPU that has no quicker way.
INLINE Words look_up_singly(const uint16_t* table, Words indices) {
  UNROLLED_FOR (int i = 0; i < kLanes; i++) {
    indices[i] = table[indices[i] & 0xffff] | uint32_t{table[indices[i] >> 16]} << 16;
  }
  return indices;
}

constexpr int kSignedCodes = -1;  // for kMaxCode: codes are int8

// The rest of a `Dot` whose partial sums are int32.
struct WideDot {
  static constexpr bool kIsWide = true;
  static constexpr int kRun = 8, kWordsTogether = 1;
  INLINE static Ints factor(Ints scale) { return scale; }
  INLINE static Ints times(Ints partial, int16_t by) { return partial * by; }
  INLINE static Ints widen(Ints total, Ints partial) { return total + partial; }
  INLINE static Ints widen_scaled(Ints total, Ints partial, Ints by) {
    return total + partial * by;
  }
};

}  // namespace skainet::SKAINET_BUILD
