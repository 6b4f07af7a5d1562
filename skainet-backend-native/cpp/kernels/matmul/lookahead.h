// Prefetches the next weights at an even pace while the present ones are worked on.
//
// Weights are contiguous, but they are read in strides that the hardware does not follow. The loops
// over them call `advance` as they go; without that, decoding runs at a quarter of the speed.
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
  // Spreads the extent over work that costs `total`.
  Lookahead(Extent next, int total, const Tuning& tuning)
      : start_(reinterpret_cast<uintptr_t>(next.data) + tuning.lead_bytes),
        address_(start_ / kCacheLine * kCacheLine),
        rate_((next.bytes << kFraction) / total),
        prefetch_(tuning.prefetch) {
    if (prefetch_ == Prefetch::streaming && next.bytes > kMostStreamed)
      prefetch_ = Prefetch::l1_twice;
  }

  // For an extent that does not continue the one before, whose lead has covered its beginning.
  static void jump_to(Extent next, const Tuning& tuning) {
    for (size_t at = 0; at < min<size_t>(tuning.lead_bytes, next.bytes); at += kCacheLine) {
      prefetch(reinterpret_cast<uintptr_t>(next.data) + at);
    }
  }

  // A span of NEON's four rows is no larger than one step of wider vectors, and a loop in the
  // middle of it would cost a third of its instructions. So there, prefetches wait for its end.
  INLINE void advance(int cost) {
    due_ += rate_ * cost;
    if constexpr (!kIsByLane) catch_up();
  }

  INLINE void end_span() {
    if constexpr (kIsByLane) catch_up();
  }

  // In place of both, after a span of kBytes that skipped the panel: asks for as much as was read.
  template <int kBytes>
  INLINE void keep_pace() {
    if (prefetch_ == Prefetch::l2) {
      ask_for<2, kBytes>();
    } else if (prefetch_ == Prefetch::l1_twice) {
      ask_for<3, kBytes>();
    } else {
      ask_for<0, kBytes>();
    }
    address_ += kBytes;
  }

  INLINE void catch_up() {
    uintptr_t end = start_ + (due_ >> kFraction);
    if (prefetch_ == Prefetch::l2) {
      for (; address_ < end; address_ += kCacheLine) prefetch_to_l2(address_);
    } else if (prefetch_ == Prefetch::l1_twice) {
      ask_twice<3>(end);
    } else {
      ask_twice<0>(end);
    }
  }

 private:
  template <int kLocality, int kBytes>
  INLINE void ask_for() const {
    const char* start = reinterpret_cast<const char*>(address_);
    asm("" : "+r"(start) : "i"(kLocality));  // or GCC works out each address before the choice
    UNROLLED_FOR (int at = 0; at < kBytes; at += kCacheLine)
      __builtin_prefetch(start + at, 0, kLocality);
  }

  // Zen 5 seems to drop prefetches that come in a burst. Asking for each line twice, well apart,
  // and spacing the requests by a multiplication's latency each read about 7% faster there.
  template <int kLocality>
  INLINE void ask_twice(uintptr_t end) {
    while (address_ < end) {
      __builtin_prefetch(reinterpret_cast<const void*>(address_), 0, kLocality);
      __builtin_prefetch(reinterpret_cast<const void*>(address_ + kSecondLead), 0, kLocality);
      uintptr_t one = 1;
      asm("" : "+r"(one));
      address_ = (address_ + kCacheLine) * one;
    }
  }

  static constexpr size_t kSecondLead = 3072;
  static constexpr size_t kMostStreamed = 96 << 10;  // more would be evicted before its use
  static constexpr int kFraction = 16;
  uintptr_t start_, address_;
  size_t rate_, due_ = 0;
  Prefetch prefetch_;
};

// The same for activations, which a sweep reads kRows spans at a time, across the rows: asks for
// one of kParts parts of the spans after `x`'s. On Zen 5 it gains a tenth on 32 rows of floats, and
// up to 5% on codes once they outgrow L2.
template <int kRows, int kParts, class Span>
INLINE void prefetch_next_rows(const Span* x, ptrdiff_t part) {
  constexpr int kBytes = kRows * sizeof(Span) / kParts;
  uintptr_t start = reinterpret_cast<uintptr_t>(x + kRows) + part * kBytes;
  UNROLLED_FOR (int at = 0; at < kBytes; at += kCacheLine) prefetch(start + at);
}

}  // namespace skainet::SKAINET_BUILD
