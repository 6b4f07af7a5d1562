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
//   the sizes of the register tiles, and how many rows are too few to be worth a panel
//
// Dot<kMaxCode> multiplies codes from 0 to kMaxCode by activations from -127 to 127. `add` may be
// chained kRun times from zero; `widen` then adds the partial sums to an int32 total, and
// `widen_scaled` adds them times a factor that was made by `factor`. If kIsWide, partial sums are
// int32 already, so a chain may as well start from the total. If not, they wrap around, so a longer
// chain is right as long as its result fits. `times` multiplies them by a constant.
// Where one instruction can read four activations for all lanes and `add`, that is `add_splat`.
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

namespace skainet::SKAINET_BUILD {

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
  static constexpr int kRun = 8;
  INLINE static Ints factor(Ints scale) { return scale; }
  INLINE static Ints times(Ints partial, int16_t by) { return partial * by; }
  INLINE static Ints widen(Ints total, Ints partial) { return total + partial; }
  INLINE static Ints widen_scaled(Ints total, Ints partial, Ints by) {
    return total + partial * by;
  }
};

}  // namespace skainet::SKAINET_BUILD
