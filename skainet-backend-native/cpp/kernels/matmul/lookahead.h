// Prefetches the next tile of weights at an even pace while the present one is worked on.
//
// A tile is contiguous, but it is read in strides that the hardware does not follow. The loops over
// it call `tick` at regular intervals; without that, decoding runs at a quarter of the speed.
#pragma once

#include "kernels/common.h"

namespace skainet::SKAINET_BUILD {

struct Extent {
  const uint8_t* data;
  size_t bytes;
};

class Lookahead {
 public:
  // One tick covers as many lines as one `load_columns` consumes.
  static constexpr int kLinesPerTick = ceil_div(16 * kLanes, kCacheLine);

  Lookahead(Extent next, int ticks)
      : address_(reinterpret_cast<uintptr_t>(next.data)),
        end_(address_ + next.bytes),
        step_(min<size_t>(kCacheLine, next.bytes / (size_t{kLinesPerTick} * ticks) + 1)) {}

  INLINE void tick() {
    UNROLL
    for (int i = 0; i < kLinesPerTick; i++, address_ += step_) prefetch(address_);
  }

  // Whatever the ticks did not reach, at once.
  INLINE void finish() {
    for (; address_ < end_; address_ += kCacheLine) prefetch(address_);
  }

 private:
  uintptr_t address_, end_;
  size_t step_;
};

}  // namespace skainet::SKAINET_BUILD
