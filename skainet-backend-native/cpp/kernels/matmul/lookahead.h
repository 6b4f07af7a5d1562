// Prefetches the next tile of weights at an even pace while the present one is worked on.
//
// A tile is contiguous, but it is read in strides that the hardware does not follow. The loops over
// it call `advance` at regular intervals; without that, decoding runs at a quarter of the speed.
#pragma once

#include "kernels/common.h"

namespace skainet::SKAINET_BUILD {

struct Extent {
  const uint8_t* data;
  size_t bytes;
};

// Rough costs in cycles, by which the pace is set.
constexpr int kCostOfColumn = 6;                             // to transpose 16 bytes of kLanes rows
constexpr int cost_of_32(int n_sums) { return 5 * n_sums; }  // to add 32 codes to vectors of sums

class Lookahead {
 public:
  // Spreads the extent over work that costs `total`. No line is asked for twice: a repeated
  // prefetch of a line that is on its way costs as much as a new one.
  Lookahead(Extent next, int total)
      : address_(reinterpret_cast<uintptr_t>(next.data) / kCacheLine * kCacheLine),
        start_(reinterpret_cast<uintptr_t>(next.data)),
        rate_((next.bytes << kFraction) / total) {}

  INLINE void advance(int cost) {
    due_ += rate_ * cost;
    for (; address_ < start_ + (due_ >> kFraction); address_ += kCacheLine) prefetch(address_);
  }

 private:
  static constexpr int kFraction = 16;
  uintptr_t address_, start_;
  size_t rate_, due_ = 0;
};

}  // namespace skainet::SKAINET_BUILD
